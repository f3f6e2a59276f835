"""The description of each key of matrix.yaml, read from the docstring under its field."""

import ast
import functools
import inspect
import itertools
import re

import msgspec

from pipelines.config import model

# A marker such as "<!-- keys: Common Settings -->", and the rows of the table under it.
_KEY_TABLE = re.compile(
    r"^(?P<marker><!-- keys: (?P<classes>[\w ]+) -->\n)(?:\|.*\n)*", re.MULTILINE
)
# A link such as "[the user](images.md#containers)".
_MARKDOWN_LINK = re.compile(r"\[(?P<text>[^\]]+)\]\([^)]+\)")


def description(struct: type[msgspec.Struct], key: str) -> str:
    """Return the description of a struct's own or inherited key, as plain text for an editor."""
    for base in struct.__mro__:
        descriptions = _descriptions_by_class().get(base.__name__, {})
        if key in descriptions:
            return _MARKDOWN_LINK.sub(r"\g<text>", descriptions[key])
    raise LookupError(f"{struct.__name__} has no description of {key}")


def with_current_tables(page: str) -> str:
    """Return a page of the manual with a fresh table under each `<!-- keys: CLASS… -->` line."""
    return _KEY_TABLE.sub(_render_table, page)


def _render_table(match: re.Match[str]) -> str:
    lines = [match["marker"], "| Key | Meaning |\n", "|---|---|\n"]
    for class_name in match["classes"].split():
        for key, meaning in _descriptions_by_class()[class_name].items():
            lines.append(f"| `{key}` | {meaning} |\n")
    return "".join(lines)


@functools.cache
def _descriptions_by_class() -> dict[str, dict[str, str]]:
    """Read the descriptions from the model's source, as Python keeps no attribute's docstring."""
    module = ast.parse(inspect.getsource(model))
    classes = [node for node in module.body if isinstance(node, ast.ClassDef)]
    return {definition.name: _field_docstrings(definition) for definition in classes}


def _field_docstrings(definition: ast.ClassDef) -> dict[str, str]:
    """Map each key of a class, as matrix.yaml spells it, to its docstring joined into one line."""
    docstrings = {}
    for statement, following in itertools.pairwise(definition.body):
        if isinstance(statement, ast.AnnAssign) and isinstance(following, ast.Expr):
            key = ast.unparse(statement.target).replace("_", "-")
            docstring = ast.literal_eval(following.value)
            docstrings[key] = " ".join(docstring.split())
    return docstrings
