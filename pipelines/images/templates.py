"""Dockerfile templates. Their output is kept, so that a cached run need not even load Jinja."""

import json
import shlex
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pipelines.errors import InputError
from pipelines.support import processes
from pipelines.support.caching import read_cached, write_cached
from pipelines.support.text import digest

if TYPE_CHECKING:
    from jinja2 import Environment


class Templates:
    """The toolkit's Dockerfile templates, with the project's own before them."""

    def __init__(self, folders: Sequence[Path], cache: Path) -> None:
        self._folders = folders
        self._kept = cache / "rendered"
        self._texts: dict[str, str] = {}

    def render(self, stage: str, **context: object) -> str:
        key = digest(self._sources, stage, context)
        if key not in self._texts:
            kept = read_cached(self._kept / key, str)
            self._texts[key] = kept or self._render(key, f"{stage}.Dockerfile.j2", context)
        return self._texts[key]

    def _render(self, key: str, name: str, context: dict[str, object]) -> str:
        from jinja2 import TemplateError

        try:
            text = self._environment.get_template(name).render(context).strip() + "\n"
        except TemplateError as error:
            raise InputError(f"cannot render images/{name}: {error}") from None
        write_cached(self._kept / key, text)
        return text

    @cached_property
    def _sources(self) -> str:
        files = [Path(__file__), *(p for each in self._folders for p in sorted(each.rglob("*.j2")))]
        return digest([(path.name, path.read_text("latin-1")) for path in files])

    @cached_property
    def _environment(self) -> "Environment":
        from jinja2 import ChoiceLoader, FileSystemLoader, PrefixLoader, StrictUndefined
        from jinja2.sandbox import SandboxedEnvironment

        shipped = PrefixLoader({"toolkit": FileSystemLoader(self._folders[0])})
        environment = SandboxedEnvironment(
            loader=ChoiceLoader([FileSystemLoader(self._folders[::-1]), shipped]),
            undefined=StrictUndefined,
            trim_blocks=True,
        )
        environment.filters["shell_words"] = _shell_words
        # In this form of RUN the Dockerfile's own rules for `$`, `\` and line ends do not apply.
        environment.filters["bash"] = lambda script: json.dumps([*processes.STRICT_BASH, script])
        return environment


def _shell_words(words: Sequence[str]) -> str:
    for word in words:
        if not word.isprintable():
            raise InputError(f"{word!r} is not a package name", "Remove the line break.")
    return shlex.join(words)
