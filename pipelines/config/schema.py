"""A JSON Schema of matrix.yaml for editors, made from the model and markers that the decoder reads.

msgspec's own generator describes the loaded model. An editor sees the file as typed, where one
value may stand for a list and `12.6` is a number.
"""

from collections.abc import Mapping, Sequence
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import msgspec
from msgspec.structs import FieldInfo

from pipelines.config.decode import MayBeEmpty, Named, split_annotation, unwrap_optional
from pipelines.config.key_docs import description
from pipelines.config.model import Config
from pipelines.config.scalars import Parsed

Schema = dict[str, Any]

# The decoder reads any scalar as a string, whatever type an editor's YAML parser gives it.
_SCALAR_TYPES = ["string", "number", "boolean"]
_BOOLEAN_SCHEMA = {"enum": [True, False, "yes", "no", "on", "off"]}


def json_schema(axis_values: Mapping[str, Sequence[str]] | None = None) -> Schema:
    """Return the schema of matrix.yaml.

    An editor offers the `axis_values` of each axis. It accepts others too, since a project may
    provide its own.
    """
    definitions: Schema = {}
    _type_schema(Config, definitions)
    root = definitions.pop("Config")
    root["patternProperties"] = {"^x-": {}}

    axes = root["properties"]["axes"]
    any_axis = axes["additionalProperties"]
    axes["properties"] = {}
    for axis, values in (axis_values or {}).items():
        list_of_known_values = {"type": "array", "items": {"enum": values}}
        axes["properties"][axis] = {"anyOf": [list_of_known_values, any_axis]}

    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "matrix.yaml",
        **root,
        "definitions": definitions,
    }


def _type_schema(annotation: Any, definitions: Schema) -> Schema:
    """Return the schema of a type of the model, adding each struct in it to `definitions`."""
    base_type, markers = split_annotation(annotation)
    if any(isinstance(marker, Parsed) for marker in markers):
        return {"type": _SCALAR_TYPES}

    origin = get_origin(base_type)
    if origin in (Union, UnionType):
        return _type_schema(unwrap_optional(base_type), definitions)
    if origin is tuple:
        item_type = get_args(base_type)[0]
        return _list_schema(_type_schema(item_type, definitions))
    if origin is dict:
        _, value_type = get_args(base_type)
        return _map_schema(_type_schema(value_type, definitions), may_be_list=Named in markers)
    if origin is Literal:
        return {"enum": list(get_args(base_type))}
    if issubclass(base_type, msgspec.Struct):
        return _struct_reference(base_type, definitions)
    if base_type is int:
        return dict(msgspec.json.schema(annotation))
    if base_type is bool:
        return _BOOLEAN_SCHEMA
    if MayBeEmpty in markers:
        return {"type": [*_SCALAR_TYPES, "null"]}
    return {"type": _SCALAR_TYPES}


def _list_schema(item: Schema) -> Schema:
    """Accept a single item, or a list in which an alias may splice in another list."""
    item_or_spliced_list = {"anyOf": [item, {"type": "array", "items": item}]}
    return {"anyOf": [item, {"type": ["array", "null"], "items": item_or_spliced_list}]}


def _map_schema(value: Schema, *, may_be_list: bool) -> Schema:
    """Accept a map. With `may_be_list`, also accept a name, or a list of names and maps."""
    mapping = {"type": ["object", "null"], "additionalProperties": value}
    if not may_be_list:
        return mapping
    name_or_map = {"anyOf": [{"type": _SCALAR_TYPES}, mapping]}
    return {"anyOf": [name_or_map, {"type": "array", "items": name_or_map}]}


def _struct_reference(model: type[msgspec.Struct], definitions: Schema) -> Schema:
    """Return a `$ref` to the definition of a struct, which is added on first use."""
    title = model.__name__.removesuffix("Config") or model.__name__
    if title not in definitions:
        fields = msgspec.structs.fields(model)
        properties = {}
        for field in fields:
            properties[field.encode_name] = _field_schema(model, field, definitions)
        definitions[title] = {
            "type": ["object", "null"],
            "properties": properties,
            "required": [field.encode_name for field in fields if field.required],
            "additionalProperties": False,
        }
    return {"$ref": f"#/definitions/{title}"}


def _field_schema(model: type[msgspec.Struct], field: FieldInfo, definitions: Schema) -> Schema:
    schema = _type_schema(field.type, definitions)
    if "$ref" in schema:
        # Draft 7 ignores whatever stands beside a $ref, which would hide the description.
        schema = {"allOf": [schema]}
    return {"description": description(model, field.encode_name), **schema}
