"""The table from op names to what they do."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeAlias, TypeVar

from tilewright.interpreter.faults import Unsupported

# (machine, op) gives the op's one result, a list of results, or None. A branch gives a `Jump`.
Meaning: TypeAlias = Callable[[Any, Any], Any]
MeaningT = TypeVar("MeaningT", bound=Meaning)

_MEANINGS: dict[str, Meaning] = {}


def means(*names: str) -> Callable[[MeaningT], MeaningT]:
    def register(meaning: MeaningT) -> MeaningT:
        _MEANINGS.update(dict.fromkeys(names, meaning))
        return meaning

    return register


@cache
def meaning_of(name: str) -> Meaning:
    module = f"tilewright.interpreter.ops.{name.partition('.')[0]}"
    if find_spec(module) is not None:
        import_module(module)
    if name not in _MEANINGS:
        raise Unsupported(f"the interpreter has no meaning for {name}")
    return _MEANINGS[name]
