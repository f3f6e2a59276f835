"""The one way to register a kind of thing, such as an engine, a build system or a kind of job."""

import pkgutil
from collections.abc import Iterator, Mapping
from typing import TypeVar

T = TypeVar("T")


class Registry(Mapping[str, T]):
    """A table from each kind's name to where it is defined, in a package's `__init__.py`:

        ENGINES: Registry[type[Engine]] = Registry(__name__, {"host": "host:HostEngine"})

    A module is imported only when its kind is looked up, since a cached run is mostly start-up.
    """

    def __init__(self, package: str, locations: Mapping[str, str]) -> None:
        self._package = package
        self._locations = locations
        self._loaded: dict[str, T] = {}

    def __getitem__(self, name: str) -> T:
        if name not in self._loaded:
            location = f"{self._package}.{self._locations[name]}"
            self._loaded[name] = pkgutil.resolve_name(location)
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._locations

    def __iter__(self) -> Iterator[str]:
        return iter(self._locations)

    def __len__(self) -> int:
        return len(self._locations)
