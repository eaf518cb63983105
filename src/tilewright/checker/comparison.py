"""Holding what AFTER did against what BEFORE did."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from tilewright.checker.execution import Run
from tilewright.checker.inputs import Memory, element_shape, place_in, spell
from tilewright.formats.catalog import Array, float_info
from tilewright.interpreter.faults import Undefined
from tilewright.interpreter.floats import distance, wide
from tilewright.interpreter.machine import Printed
from tilewright.interpreter.memory import Buffer, View
from tilewright.interpreter.values import Value


class Gravity(IntEnum):
    NONE = 0
    ROUNDING = auto()
    UNBOUNDED = auto()  # rounding may explain it, but nothing says how far it reaches
    DIFFERENT = auto()
    UNDEFINED = auto()  # only AFTER is undefined, which no input excuses


@dataclass(frozen=True)
class Mismatch:
    gravity: Gravity
    text: str


def compare(before: Run, after: Run) -> Mismatch | None:
    """BEFORE ran to its end. If AFTER has parallel loops, their order must not matter."""
    found = _gravest(before, after)
    if _is_difference(found) or not after.chose_an_order:
        return found
    reordered = _reordered(before, after)
    if reordered is None or (before.chose_an_order and _reordered(before, before)):
        return found
    return replace(reordered, text=f"{reordered.text}\nif AFTER's parallel loops run backwards")


def _is_difference(mismatch: Mismatch | None) -> bool:
    return mismatch is not None and mismatch.gravity >= Gravity.DIFFERENT


def _reordered(before: Run, run: Run) -> Mismatch | None:
    """The difference from BEFORE that appears once `run` takes its parallel loops backwards."""
    again = Run(run.version, run.inputs, replace(run.options, backwards=True))
    if again.error is not None and not isinstance(again.error.fault, Undefined):
        return None
    found = _gravest(before, again)
    return found if _is_difference(found) else None


def _gravest(before: Run, after: Run) -> Mismatch | None:
    """The first of the gravest mismatches."""
    if after.error is not None:
        return Mismatch(Gravity.UNDEFINED, f"AFTER is undefined: {after.error_text()}")
    with np.errstate(all="ignore"):
        found = [each for each in _mismatches(before, after) if each is not None]
        worst = max(found, key=lambda each: each.gravity, default=None)
        if worst is None or worst.gravity in (Gravity.ROUNDING, Gravity.UNDEFINED):
            return worst
        if not before.inputs.are_finite():
            return Mismatch(Gravity.ROUNDING, f"{worst.text}\nthe input holds inf or NaN")
    if before.decisions != after.decisions:
        return Mismatch(Gravity.UNBOUNDED, f"{worst.text}\na rounded value steered them apart")
    return worst


def _mismatches(before: Run, after: Run) -> Iterator[Mismatch | None]:
    for number, pair in enumerate(zip(before.results, after.results, strict=True)):
        name = f"result #{number}"
        if isinstance(pair[0], View):
            yield _returned_views(name, number, before, after)
        else:
            yield _values(name, *pair)
    for position, buffer in before.buffers.items():
        memory = before.inputs.arguments[position]
        assert isinstance(memory, Memory)
        inner = element_shape(memory.type, before.vscale)
        if buffer.freed_by is None:
            yield _freed(f"%arg{position}", after.buffers[position]) or _values(
                f"%arg{position}",
                before.buffer_contents(position),
                after.buffer_contents(position),
                partial(memory.place_of, element_shape=inner),
            )
    for name in dict.fromkeys(before.used_globals() + after.used_globals()):
        was, now = before.global_named(name), after.global_named(name)
        if was is not None and now is not None:
            yield _values(name, was, now)
    yield from _printed(before.printed, after.printed)


def _freed(name: str, buffer: Buffer) -> Mismatch | None:
    if buffer.freed_by is None:
        return None
    return Mismatch(Gravity.UNDEFINED, f"{name} is freed only in AFTER: {buffer.freed_by}")


def _returned_views(name: str, number: int, before: Run, after: Run) -> Mismatch | None:
    """The caller can write through a returned memref, so what it views matters too."""
    first, second = before.results[number], after.results[number]
    if first.buffer.freed_by is not None:
        return None
    if freed := _freed(name, second.buffer):
        return freed
    found = _values(name, before.contents(first), after.contents(second))
    if found and found.gravity >= Gravity.DIFFERENT:
        return found
    (was, cells), (now, other_cells) = before.whereabouts(number), after.whereabouts(number)
    if was != now:
        return Mismatch(Gravity.DIFFERENT, f"{name} is {was} before, and {now} after")
    if cells is not None and (cells != other_cells).any():
        return Mismatch(Gravity.DIFFERENT, f"{name} is {was} in both, but of other elements")
    return found


def _values(
    name: str, first: Value, second: Value, place: Callable[[int], str] | None = None
) -> Mismatch | None:
    if first.shape != second.shape or first.kind.dtype != second.kind.dtype:
        was, now = (f"{list(v.shape)} of {v.kind.type}" for v in (first, second))
        return Mismatch(Gravity.DIFFERENT, f"{name} has sizes {was} before, and {now} after")
    bits = f"u{first.data.itemsize}"
    unequal = first.data.view(bits) != second.data.view(bits)
    if second.doubt is not None:
        unequal = unequal | (second.doubt < 0)
    if first.doubt is not None:
        unequal = unequal & (first.doubt >= 0)
    at = np.flatnonzero(unequal)
    if not len(at):
        return None
    first, second = (_picked(value, unequal.shape, at) for value in (first, second))
    gravity, allowed = _gravities(first, second)
    worst = int(gravity.argmax())
    if not gravity[worst]:
        return None
    was, now = (
        "undefined" if v.doubts()[worst] < 0 else spell(v.kind, v.data[worst : worst + 1])
        for v in (first, second)
    )
    where = place(int(at[worst])) if place else place_in(unequal.shape, int(at[worst]))
    text = f"{name}{where} is {was} before, and {now} after"
    if 0 < allowed[worst] < np.inf:
        text += f"; rounding can explain {allowed[worst]:.2g}"
    return Mismatch(Gravity(gravity[worst]), text)


def _picked(value: Value, shape: tuple[int, ...], at: Array) -> Value:
    data, doubt = (np.broadcast_to(a, shape).flat[at] for a in (value.data, value.doubts()))
    return replace(value, data=data, doubt=doubt)


def _gravities(first: Value, second: Value) -> tuple[Array, Array]:
    """For elements that differ in their bits. Also gives the distance that rounding allows."""
    gravity, allowed = np.full(first.data.shape, Gravity.DIFFERENT), np.zeros(first.data.shape)
    if first.kind.is_float:
        a, b, info = wide(first), wide(second), float_info(first.kind.dtype)
        allowed = first.doubts() + second.doubts()
        # One more unit in the last place, for constants that were rounded before the run.
        unit = np.nan_to_num(np.fmin(abs(a), abs(b)) * float(info.eps), posinf=0)
        allowed = np.where(allowed > 0, allowed + np.fmax(unit, float(info.smallest_subnormal)), 0)
        gravity[distance(a, b) <= allowed] = Gravity.ROUNDING  # this takes in 0.0 against -0.0
        gravity[np.isinf(allowed) & (a != b)] = Gravity.UNBOUNDED
        gravity[np.isnan(a) & np.isnan(b)] = Gravity.NONE
    gravity[second.doubts() < 0] = Gravity.UNDEFINED
    return gravity, allowed


_NUMBER = re.compile(r"-?(?:\d[\d.]*(?:e[-+]?\d+)?|inf|nan)")


def _printed(first: list[str | Printed], second: list[str | Printed]) -> Iterator[Mismatch]:
    texts = ["".join(map(str, pieces)) for pieces in (first, second)]
    if texts[0] == texts[1]:
        return
    lines = enumerate(zip_longest(*(text.splitlines(keepends=True) for text in texts)), 1)
    number, pair = next((number, pair) for number, pair in lines if pair[0] != pair[1])
    was, now = ("missing" if line is None else repr(line.rstrip("\n")[:200]) for line in pair)
    text = f"line {number} of the output is {was} before, and {now} after"
    gravity = Gravity.DIFFERENT
    # If only the numbers differ, they are judged as values, however the printing is divided up.
    words = ["".join(p for p in pieces if isinstance(p, str)) for pieces in (first, second)]
    literal = [_NUMBER.findall(each) for each in words]
    if _NUMBER.sub("0", texts[0]) == _NUMBER.sub("0", texts[1]) and literal[0] == literal[1]:
        values = _numbers(first), _numbers(second)
        if values[0].keys() == values[1].keys():
            found = [_values("", values[0][kind], values[1][kind]) for kind in values[0]]
            worst = max((each.gravity for each in found if each), default=Gravity.NONE)
            if worst or texts[0].replace("-nan", "nan") == texts[1].replace("-nan", "nan"):
                gravity = worst
    if gravity:
        yield Mismatch(gravity, text)


def _numbers(pieces: list[str | Printed]) -> dict[Any, Value]:
    """All the printed elements of each kind, in order."""
    values = [piece.value for piece in pieces if isinstance(piece, Printed)]
    return {
        kind: Value(
            np.concatenate([v.data.ravel() for v in values if v.kind is kind])[None],
            kind,
            np.concatenate([v.doubts().ravel() for v in values if v.kind is kind])[None],
        )
        for kind in dict.fromkeys(value.kind for value in values)
    }
