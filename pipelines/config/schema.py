"""A JSON Schema of matrix.yaml for editors, from the same model and marks that the decoder reads.

msgspec's own generator describes the loaded model. An editor sees the file as typed, where one
value may stand for a list and `12.6` is a number.
"""

from collections.abc import Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
from msgspec.structs import FieldInfo

from pipelines.config.decode import MayBeEmpty, Named
from pipelines.config.key_docs import description
from pipelines.config.model import Config
from pipelines.config.scalars import Parsed

Schema = dict[str, Any]

_TEXT = ["string", "number", "boolean"]
_SWITCH = {"enum": [True, False, "yes", "no", "on", "off"]}


def json_schema(axis_values: Mapping[str, Sequence[str]] | None = None) -> Schema:
    """Make the schema.

    An editor offers `axis_values`, and accepts others: a project may provide its own.
    """
    definitions: Schema = {}
    _schema(Config, definitions)
    top = definitions.pop("Config") | {"patternProperties": {"^x-": {}}}
    axes = top["properties"]["axes"]
    axes["properties"] = {
        axis: {
            "anyOf": [{"type": "array", "items": {"enum": values}}, axes["additionalProperties"]]
        }
        for axis, values in (axis_values or {}).items()
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "matrix.yaml",
        **top,
        "definitions": definitions,
    }


def _schema(annotated: Any, definitions: Schema) -> Schema:
    kind, *marks = get_args(annotated) if get_origin(annotated) is Annotated else (annotated,)
    origin = get_origin(kind)
    inner = get_args(kind)
    if any(isinstance(mark, Parsed) for mark in marks):
        return {"type": _TEXT}
    if origin in (Union, UnionType):
        return _schema(next(each for each in inner if each is not NoneType), definitions)
    if origin is tuple:
        item = _schema(inner[0], definitions)
        spliced = {"anyOf": [item, {"type": "array", "items": item}]}
        return {"anyOf": [item, {"type": ["array", "null"], "items": spliced}]}
    if origin is dict:
        entries = {
            "type": ["object", "null"],
            "additionalProperties": _schema(inner[1], definitions),
        }
        name_or_entry = {"anyOf": [{"type": _TEXT}, entries]}
        listed = {"anyOf": [name_or_entry, {"type": "array", "items": name_or_entry}]}
        return listed if Named in marks else entries
    if origin is Literal:
        return {"enum": list(inner)}
    if issubclass(kind, msgspec.Struct):
        return _struct(kind, definitions)
    if kind is int:
        return dict(msgspec.json.schema(annotated))
    types = [*_TEXT, "null"] if MayBeEmpty in marks else _TEXT
    return _SWITCH if kind is bool else {"type": types}


def _struct(model: type[msgspec.Struct], definitions: Schema) -> Schema:
    title = model.__name__.removesuffix("Config") or model.__name__
    if title not in definitions:
        fields = msgspec.structs.fields(model)
        definitions[title] = {
            "type": ["object", "null"],
            "properties": {field.encode_name: _key(model, field, definitions) for field in fields},
            "required": [field.encode_name for field in fields if field.required],
            "additionalProperties": False,
        }
    return {"$ref": f"#/definitions/{title}"}


def _key(model: type[msgspec.Struct], field: FieldInfo, definitions: Schema) -> Schema:
    shape = _schema(field.type, definitions)
    # In this draft, whatever stands beside a $ref is ignored.
    shape = {"allOf": [shape]} if "$ref" in shape else shape
    return {"description": description(model, field.encode_name), **shape}
