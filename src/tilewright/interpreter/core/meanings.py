"""The table from op names to what they do."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pkgutil import iter_modules
from typing import Any, TypeAlias, TypeVar

from xdsl.ir import Operation

from tilewright.interpreter.core.faults import Unsupported
from tilewright.ir.traversal import name_of

# (machine, op) gives the op's one result, a list of results, or None. A branch gives a `Jump`.
Meaning: TypeAlias = Callable[[Any, Any], Any]
MeaningT = TypeVar("MeaningT", bound=Meaning)

_MEANINGS: dict[str, Meaning] = {}
_UNVERIFIED: set[str] = set()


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


def means_unverified(*names: str) -> Callable[[MeaningT], MeaningT]:
    """For ops that may be unregistered, so that nothing has checked their operands."""

    def register(meaning: MeaningT) -> MeaningT:
        def guarded(m: Any, op: Operation) -> Any:
            try:
                return meaning(m, op)
            except (AssertionError, AttributeError, LookupError, TypeError, ValueError):
                message = f"the interpreter has no meaning for this form of {name_of(op)}"
                raise Unsupported(message) from None

        _UNVERIFIED.update(names)
        means(*names)(guarded)
        return meaning

    return register


def does_nothing(*names: str) -> None:
    """For hints, and for terminators, whose operands the op around them takes."""
    prepares(*names)(lambda m, op: lambda *operands: None)


def has_meaning_for(op: Operation) -> bool:
    name = name_of(op)
    is_named = name.partition(".")[0].isidentifier()  # as a module could be
    return is_named and _is_defined(name) and (name == op.name or name in _UNVERIFIED)


@cache
def _is_defined(name: str) -> bool:
    """A dialect's module, or every module of its package, is imported when it is first needed."""
    module = f"tilewright.interpreter.ops.{name.partition('.')[0]}"
    if (spec := find_spec(module)) is not None:
        import_module(module)
        for part in iter_modules(spec.submodule_search_locations or (), f"{module}."):
            import_module(part.name)
    return name in _MEANINGS


def meaning_of(name: str) -> Meaning:
    if not _is_defined(name):
        raise Unsupported(f"the interpreter has no meaning for {name}")
    return _MEANINGS[name]
