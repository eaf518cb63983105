"""The table from op names to what they do."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pkgutil import iter_modules
from typing import Any, TypeAlias, TypeVar

from tilewright.interpreter.core.faults import Unsupported

# (machine, op) gives the op's one result, a list of results, or None. A branch gives a `Jump`.
Meaning: TypeAlias = Callable[[Any, Any], Any]
MeaningT = TypeVar("MeaningT", bound=Meaning)

_MEANINGS: dict[str, Meaning] = {}


@dataclass(frozen=True)
class Prepared:
    """A meaning in two stages: see `prepares`."""

    prepare: Callable[[Any, Any], Callable[..., Any]]

    def __call__(self, m: Any, op: Any) -> Any:
        return self.prepare(m, op)(*m.values(op.operands))


def means(*names: str) -> Callable[[MeaningT], MeaningT]:
    def register(meaning: MeaningT) -> MeaningT:
        _MEANINGS.update(dict.fromkeys(names, meaning))
        return meaning

    return register


def prepares(*names: str) -> Callable[[MeaningT], MeaningT]:
    """For quick and common ops: (machine, op) is called once, and gives a function of operands."""

    def register(prepare: MeaningT) -> MeaningT:
        means(*names)(Prepared(prepare))
        return prepare

    return register


def does_nothing(*names: str) -> None:
    """For hints, and for terminators, whose operands the op around them takes."""
    prepares(*names)(lambda m, op: lambda *operands: None)


@cache
def has_meaning(name: str) -> bool:
    """A dialect's module, or every module of its package, is imported when it is first needed."""
    module = f"tilewright.interpreter.ops.{name.partition('.')[0]}"
    if (spec := find_spec(module)) is not None:
        import_module(module)
        for part in iter_modules(spec.submodule_search_locations or (), f"{module}."):
            import_module(part.name)
    return name in _MEANINGS


def meaning_of(name: str) -> Meaning:
    if not has_meaning(name):
        raise Unsupported(f"the interpreter has no meaning for {name}")
    return _MEANINGS[name]
