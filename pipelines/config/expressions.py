"""Checks and evaluates `{{ … }}` in strings: sandboxed Jinja expressions, and no more of Jinja.

Jinja is slow to import, so it is loaded only for an expression that is more than a plain name.
"""

import functools
import re
import shlex
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from pipelines.config.problems import Problems
from pipelines.config.scalars import EXPRESSION
from pipelines.support.text import suggest

if TYPE_CHECKING:
    from jinja2 import Environment

_LITERAL_BRACES_FIX = "For literal braces write {{ '{{' }}."
# The parts of a shell script that decide whether what follows is quoted.
_SHELL_TOKEN = re.compile(
    r"""
      \\.                                # an escaped character
    | \$\(                               # the start of a command substitution
    | (?<![^\s;])\#[^\n"']*['"][^\n]*    # a comment with a quote in it, which opens nothing
    | ["'()]                             # a quote or a parenthesis
    """,
    re.DOTALL | re.VERBOSE,
)
_HERE_DOCUMENT = re.compile(
    r"""(?<!<)<<-?[ \t]*["'\\]?(?P<end>[\w.-]+)["']?[^\n]*\n(?P<body>.*?)^\t*(?P=end)$""",
    re.DOTALL | re.MULTILINE,
)


def check(text: str, names: Collection[str], problems: Problems) -> None:
    """Report each expression in `text` that is malformed, or uses a variable not in `names`."""
    if "{{" in EXPRESSION.sub("", text):
        problems.add(text, '"{{" is never closed', f"Add the }}}}. {_LITERAL_BRACES_FIX}")
    for match in EXPRESSION.finditer(text):
        try:
            used_names = _names_in(match[1])
        except Exception as error:  # Jinja also raises RecursionError and its parser's own
            problems.add(text, f"invalid expression {match[0]}: {error}", _LITERAL_BRACES_FIX)
            continue
        for name in sorted(used_names - set(names)):
            problems.add(text, f'unknown name "{name}" in {match[0]}', suggest(name, names))


def names_used(text: str) -> set[str]:
    """Return the variables that the expressions of a checked text use."""
    return {name for match in EXPRESSION.finditer(text) for name in _names_in(match[1])}


def render(text: str, values: Mapping[str, str], *, shell: bool = False) -> str:
    """Replace each `{{ … }}` in `text` with its value.

    With `shell`, the text is a script. Each value is then quoted so that the shell takes it
    literally, whether it stands bare or inside single or double quotes.
    """
    if "{{" not in text:
        return text

    def substitute(match: re.Match[str]) -> str:
        try:
            value = _evaluate(match[1], values)
        except Exception as error:  # an expression can raise anything that Python can
            raise Problems().fatal(text, f"cannot evaluate {match[0]}: {error}") from None
        if not shell or shlex.quote(value) == value:
            return value
        script_before = EXPRESSION.sub("x", _without_here_documents(text, match))
        # Close any open quote before the value, and open it again afterwards.
        open_quote = _open_quote(script_before)
        return open_quote + shlex.quote(value) + open_quote

    return EXPRESSION.sub(substitute, text)


@functools.cache
def _names_in(expression: str) -> frozenset[str]:
    """Return the variables that an expression uses. Raises if the expression is invalid."""
    if expression.strip().isidentifier():
        return frozenset([expression.strip()])
    from jinja2 import meta

    _compile(expression)  # Refuses what is a valid template but not a single expression.
    template = _sandbox().parse("{{" + expression + "}}")
    return frozenset(meta.find_undeclared_variables(template))


def _evaluate(expression: str, values: Mapping[str, str]) -> str:
    if expression.strip() in values:
        return values[expression.strip()]
    return str(_compile(expression)(**values))


@functools.cache
def _compile(expression: str) -> Any:
    return _sandbox().compile_expression(expression, undefined_to_none=False)


@functools.cache
def _sandbox() -> "Environment":
    from jinja2 import StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    sandbox = ImmutableSandboxedEnvironment(undefined=StrictUndefined)
    sandbox.globals.clear()
    # Repetition and powers are the two ways to make a huge value from a short line.
    sandbox.intercepted_binops = frozenset(["*", "**"])
    sandbox.binop_table = {**sandbox.binop_table, "*": _multiply_numbers, "**": _refuse_power}
    return sandbox


def _multiply_numbers(left: Any, right: Any) -> Any:
    if not all(isinstance(operand, int | float) for operand in (left, right)):
        raise ValueError("only numbers can be multiplied; values are text, so use | int")
    return left * right


def _refuse_power(left: Any, right: Any) -> Any:
    raise ValueError("** is not available")


def _without_here_documents(script: str, expression: re.Match[str]) -> str:
    """Return the script up to an expression, less the here-documents, in which quotes are text.

    Nobody knows what will read such a document, so no value can be quoted for it.
    """
    kept = ""
    position = 0
    for document in _HERE_DOCUMENT.finditer(script):
        start, end = document.span("body")
        if start > expression.start():
            break
        if end > expression.start():
            cause = f"{expression[0]} needs quotes, which a here-document does not have"
            raise Problems().fatal(script, cause, "Pass the value in env, and use that variable.")
        kept += script[position:start]
        position = end
    return kept + script[position : expression.start()]


def _open_quote(script: str) -> str:
    """Return the quote character that is still open at the end of a shell script, or ""."""
    # The double quotes and parentheses that are open, innermost last. "" is the top level.
    nesting = [""]
    position = 0
    while True:
        match = _SHELL_TOKEN.search(script, position)
        if not match:
            return '"' if nesting[-1] == '"' else ""
        token = match[0]
        position = match.end()

        if nesting[-1] == '"':
            if token == '"':
                nesting.pop()
            elif token == "$(":
                nesting.append("(")
            elif token.startswith("#"):
                position = match.start() + 1  # Inside quotes, this starts no comment.
        elif token == "'":
            closing = script.find("'", position)
            if closing < 0:
                return "'"
            position = closing + 1
        elif token == '"':
            nesting.append('"')
        elif token in ("(", "$("):
            nesting.append("(")
        elif token == ")" and nesting[-1] == "(":
            nesting.pop()
