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
    """The Dockerfile templates of pipelines, which a project's own may replace or extend."""

    def __init__(self, folders: Sequence[Path], cache: Path) -> None:
        """`folders` has the shipped templates first. A later folder's file wins."""
        self._folders = folders
        self._cache_folder = cache / "rendered"
        self._texts: dict[str, str] = {}

    def render(self, stage: str, **context: object) -> str:
        """Return the instructions that the template `stage`.Dockerfile.j2 gives for a context."""
        key = digest(self._sources_digest, stage, context)
        if key not in self._texts:
            text = read_cached(self._cache_folder / key, str)
            if not text:
                text = self._render_with_jinja(f"{stage}.Dockerfile.j2", context)
                write_cached(self._cache_folder / key, text)
            self._texts[key] = text
        return self._texts[key]

    def _render_with_jinja(self, name: str, context: dict[str, object]) -> str:
        from jinja2 import TemplateError

        try:
            return self._environment.get_template(name).render(context).strip() + "\n"
        except TemplateError as error:
            raise InputError(f"cannot render images/{name}: {error}") from None

    @cached_property
    def _sources_digest(self) -> str:
        """A hash of every template, and of this module, whose filters shape their output."""
        files = [Path(__file__)]
        for folder in self._folders:
            files += sorted(folder.rglob("*.j2"))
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
    """Quote package names for a shell. A line break would end the Dockerfile's instruction."""
    for word in words:
        if not word.isprintable():
            raise InputError(f"{word!r} is not a package name", "Remove the line break.")
    return shlex.join(words)
