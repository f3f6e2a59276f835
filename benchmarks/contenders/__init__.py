"""The ways to build a matrix that are compared."""

from benchmarks.contenders.bake import Bake, BakeFromNothing, BakeWithFixedVersion, BakeWithTrees
from benchmarks.contenders.base import Contender
from benchmarks.contenders.floor import Clean, Floor
from benchmarks.contenders.toolkit import Quick, Toolkit

CONTENDERS: dict[str, type[Contender]] = {
    "toolkit": Toolkit,
    "quick": Quick,
    "bake": Bake,
    "bake-trees": BakeWithTrees,
    "bake-fixed": BakeWithFixedVersion,
    "no-cache": BakeFromNothing,
    "floor": Floor,
    "clean": Clean,
}
