"""Holding what AFTER did against what BEFORE did."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from functools import partial
from itertools import repeat, zip_longest
from typing import Any, TypeAlias

import numpy as np

from tilewright.checker.execution import Run
from tilewright.checker.inputs import Memory, element_shape, place_in, spell
from tilewright.checker.outside.calls import Call
from tilewright.checker.precision import in_any_order
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.kinds import Kind
from tilewright.interpreter.core.machine import Printed
from tilewright.interpreter.core.memory import Buffer, View
from tilewright.interpreter.core.rounding import epsilon, spacing
from tilewright.interpreter.core.values import Value
from tilewright.interpreter.numerics.floats import distance, wide

_MARGIN = 1 + 2.0**-20  # the bounds are rounded too

# For pairs of unequal floats, the distance that rounding can explain.
_Allowance: TypeAlias = Callable[[Value, Value], Array]

_ADDRESS = "memref.extract_aligned_pointer_as_index"


class Gravity(IntEnum):
    NONE = 0
    ROUNDING = auto()
    WIDE = auto()  # within the bound, but so would a wrong result be
    NON_FINITE = auto()  # an inf or NaN that another order of sums and products may avoid
    UNBOUNDED = auto()  # rounding may explain it, but nothing says how far it reaches
    DIFFERENT = auto()
    UNDEFINED = auto()  # only AFTER is undefined, which no input excuses


@dataclass(frozen=True)
class Mismatch:
    gravity: Gravity
    text: str
    # The elements that no tight bound explains, each as an output's name and a flat index.
    unexplained: frozenset[tuple[str, int]] = frozenset()
    excuse: str = ""  # why a difference may be no fault of AFTER's


def compare(before: Run, after: Run) -> Mismatch | None:
    """BEFORE ran to its end. If AFTER has parallel loops, their order must not matter."""
    if after.error is not None and _is_disputed(before):
        return None
    found = _in_either_order(before, after)
    if found is None or not _is_difference(found):
        return found
    return replace(found, excuse=_excuse(before, after))


def _is_disputed(before: Run) -> bool:
    """Whether it is undefined too, by the reading of MLIR that some passes take."""
    strict = Run(before.version, before.inputs, replace(before.options, is_strict=True))
    return strict.error is not None and not strict.gave_up


def _excuse(before: Run, after: Run) -> str:
    calls = (call.callee for run in (before, after) for call in run.world.calls)
    if known := next((callee.name for callee in calls if callee.is_known_to_mlir), None):
        return f"the interpreter has no meaning for {known}, and a pass may know one"
    kept = {callee.name for callee in after.version.callees}
    made = (call for call in before.world.calls if call.op.results and call.callee.name[0] != "@")
    if gone := next((call.callee.name for call in made if call.callee.name not in kept), None):
        return f"the interpreter has no meaning for {gone}, and a pass that replaces it has one"
    was, now = (Counter(op.name for op in run.ran) for run in (before, after))
    has_more_calls = len(after.world.calls) > len(before.world.calls)
    if has_more_calls and any(name.startswith("math.") for name in was - now):
        return "a math op may have become a call to a library, of which we know nothing"
    if was[_ADDRESS] > now[_ADDRESS] > 0:
        return "addresses are made up in the order of their use, and AFTER uses fewer"
    if after.version.boundary is not None and after.version.boundary.is_guessed:
        return "its signature has changed, and we can only guess how the new one is meant"
    if before.chose_an_order and _reordered(before, before):
        return "what BEFORE does depends on the order of its parallel loops"
    return ""


def _in_either_order(before: Run, after: Run) -> Mismatch | None:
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
    again = before.counterpart(run.version, replace(run.options, backwards=True))
    if again.gave_up:
        return None
    found = _gravest(before, again)
    return found if _is_difference(found) else None


def _gravest(before: Run, after: Run) -> Mismatch | None:
    """Rounding has to pass two tests: it has happened, and BEFORE's precision allows as much."""
    if after.error is not None:
        return Mismatch(Gravity.UNDEFINED, f"AFTER is undefined: {after.error_text()}")
    constants = before.version.float_constants, after.version.float_constants
    found = _first(_mismatches(before, after, partial(_errors_made, *constants)))
    if found is None or found.gravity is Gravity.UNDEFINED or not before.options.bound_rounding:
        return found
    if before.decisions != after.decisions and in_any_order(before).decisions:
        text = f"{found.text}\na rounded value steered them apart"
        return replace(found, gravity=Gravity.UNBOUNDED, text=text)
    if before.bounds.saturated - after.bounds.kinds:
        text = f"{found.text}\na function overflows in a type in which AFTER does not compute"
        return replace(found, gravity=Gravity.WIDE, text=text) if found.unexplained else found
    if _is_difference(found) or any(map(after.bounds.is_as_precise, after.bounds.out_of_range)):
        return found
    beyond = _first(_mismatches(in_any_order(before), after, lambda was, now: was.doubts()))
    return beyond if _is_difference(beyond) else found


def _errors_made(was: set[float], now: set[float], first: Value, second: Value) -> Array:
    """`was` and `now` are the constants of both versions. Combining some has rounded them too."""
    allowed: Array = (first.doubts() + second.doubts()) * _MARGIN
    if was != now:  # as factors, they move the result by a unit in its last place
        unit = spacing(first.kind, np.fmin(abs(wide(first)), abs(wide(second))))
        allowed = np.where(allowed > 0, allowed + unit, 0)
    # As terms, they move it by a unit in their own.
    size = min(max(map(abs, only), default=0.0) for only in (was - now, now - was))
    return allowed + 2 * epsilon(first.kind) * size


def _first(mismatches: Iterator[Mismatch | None]) -> Mismatch | None:
    """The first of the gravest, with what all of them leave unexplained."""
    with np.errstate(all="ignore"):
        found = [each for each in mismatches if each is not None]
    if not found:
        return None
    unexplained = frozenset().union(*(each.unexplained for each in found))
    return replace(max(found, key=lambda each: each.gravity), unexplained=unexplained)


def _mismatches(before: Run, after: Run, allowance: _Allowance) -> Iterator[Mismatch | None]:
    yield from _calls(before.world.calls, after.world.calls, allowance)
    for number, pair in enumerate(zip(before.results, after.results, strict=True)):
        name = f"result #{number}"
        if isinstance(pair[0], View):
            yield _returned_views(name, number, before, after, allowance)
        else:
            yield _values(name, pair[0], pair[1], allowance)
    for position, buffer in before.buffers.items():
        memory = before.inputs.arguments[position]
        assert isinstance(memory, Memory)
        inner = element_shape(memory.type, before.vscale)
        if buffer.freed_by is None:
            yield _freed(f"%arg{position}", after.buffers[position]) or _values(
                f"%arg{position}",
                before.buffer_contents(position),
                after.buffer_contents(position),
                allowance,
                partial(memory.place_of, element_shape=inner),
            )
    for name in dict.fromkeys(before.used_globals() + after.used_globals()):
        was, now = before.global_named(name), after.global_named(name)
        if was is not None and now is not None:
            yield _values(name, was, now, allowance)
    yield from _printed(before.printed, after.printed, allowance)


def _calls(
    first: list[Call], second: list[Call], allowance: _Allowance
) -> Iterator[Mismatch | None]:
    """Up to the first that differs: from there on, the outside world answers otherwise."""
    for number, (was, now) in enumerate(zip_longest(first, second), 1):
        if not (was and now and was.callee.may_become(now.callee)):
            old, new = ("missing" if call is None else call.describe() for call in (was, now))
            text = f"call {number} to the outside is {old} before, and {new} after"
            yield Mismatch(Gravity.DIFFERENT, text)
            return
        if was.threads != now.threads:
            yield Mismatch(Gravity.DIFFERENT, f"other threads make call {number}, {was.describe()}")
            return
        for name, given, other in zip(was.names(number), was.operands, now.operands, strict=True):
            if not _are_identical(given, other):
                yield (found := _values(name, given, other, allowance))
                if _is_difference(found):
                    return


def _are_identical(first: Value, second: Value) -> bool:
    is_alike = second.doubt is None and first.data.shape == second.data.shape
    return is_alike and first.data.tobytes() == second.data.tobytes()


def _freed(name: str, buffer: Buffer) -> Mismatch | None:
    if buffer.freed_by is None:
        return None
    return Mismatch(Gravity.UNDEFINED, f"{name} is freed only in AFTER: {buffer.freed_by}")


def _returned_views(
    name: str, number: int, before: Run, after: Run, allowance: _Allowance
) -> Mismatch | None:
    """The caller can write through a returned memref, so what it views matters too."""
    first, second = before.results[number], after.results[number]
    if first.buffer.freed_by is not None:
        return None
    if freed := _freed(name, second.buffer):
        return freed
    found = _values(name, before.contents(first), after.contents(second), allowance)
    if _is_difference(found):
        return found
    (was, cells), (now, other_cells) = before.whereabouts(number), after.whereabouts(number)
    if was != now:
        return Mismatch(Gravity.DIFFERENT, f"{name} is {was} before, and {now} after")
    if cells is not None and (cells != other_cells).any():
        return Mismatch(Gravity.DIFFERENT, f"{name} is {was} in both, but of other elements")
    return found


def _values(
    name: str,
    first: Value,
    second: Value,
    allowance: _Allowance,
    place: Callable[[int], str] | None = None,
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
    gravity, allowed = _gravities(first, second, allowance)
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
    unexplained = frozenset(zip(repeat(name), at[gravity >= Gravity.WIDE].tolist()))
    return Mismatch(Gravity(gravity[worst]), text, unexplained)


def _picked(value: Value, shape: tuple[int, ...], at: Array) -> Value:
    data, doubt = (np.broadcast_to(a, shape).flat[at] for a in (value.data, value.doubts()))
    return replace(value, data=data, doubt=doubt)


def _gravities(first: Value, second: Value, allowance: _Allowance) -> tuple[Array, Array]:
    """For elements that differ in their bits. Also gives the distance that rounding allows."""
    gravity, allowed = np.full(first.data.shape, Gravity.DIFFERENT), np.zeros(first.data.shape)
    if first.kind.is_float:
        a, b, allowed = wide(first), wide(second), allowance(first, second)
        are_finite, is_within = np.isfinite(a) & np.isfinite(b), distance(a, b) <= allowed
        is_tight = are_finite & (allowed <= _tight_limit(first.kind) * np.fmax(abs(a), abs(b)))
        gravity[is_within] = Gravity.WIDE
        gravity[np.isinf(allowed)] = Gravity.NON_FINITE
        gravity[np.isinf(allowed) & are_finite] = Gravity.UNBOUNDED
        gravity[(is_within & is_tight) | (a == b)] = Gravity.ROUNDING  # 0.0 equals -0.0
        gravity[np.isnan(a) & np.isnan(b)] = Gravity.NONE
    gravity[second.doubts() < 0] = Gravity.UNDEFINED
    return gravity, allowed


def far_from_exact(run: Run) -> Iterator[tuple[str, int]]:
    """The elements, named as in a `Mismatch`, on which agreement shows nothing.

    A sum that has grown too large to take in its terms ends the same however long it goes on.
    """
    for name, value in _outputs(run):
        if value.kind.is_float and value.doubt is not None:
            with np.errstate(all="ignore"):
                size, doubt = abs(wide(value)), value.doubt
                is_far = (size > 0) & np.isfinite(doubt) & (doubt > _tight_limit(value.kind) * size)
            yield from zip(repeat(name), np.flatnonzero(is_far).tolist())


def _outputs(run: Run) -> Iterator[tuple[str, Value]]:
    for number, result in enumerate(run.results):
        if isinstance(result, Value):
            yield f"result #{number}", result
        elif result.buffer.freed_by is None:
            yield f"result #{number}", run.contents(result)
    for position, buffer in run.buffers.items():
        if buffer.freed_by is None:
            yield f"%arg{position}", run.buffer_contents(position)
    for name in run.used_globals():
        if (contents := run.global_named(name)) is not None:
            yield name, contents
    for number, call in enumerate(run.world.calls, 1):
        yield from zip(call.names(number), call.operands, strict=True)
    for kind, value in _numbers(run.printed).items():
        yield f"printed {kind.type}", value


def _tight_limit(kind: Kind) -> float:
    """A bound past this fraction of the values is too wide to be evidence."""
    return min(max(16 * epsilon(kind), 1 / 256), 1 / 4)


_NUMBER = re.compile(r"-?(?:\d[\d.]*(?:e[-+]?\d+)?|inf|nan)")


def _printed(
    first: list[str | Printed], second: list[str | Printed], allowance: _Allowance
) -> Iterator[Mismatch]:
    texts = ["".join(map(str, pieces)) for pieces in (first, second)]
    if texts[0] == texts[1]:
        return
    lines = enumerate(zip_longest(*(text.splitlines(keepends=True) for text in texts)), 1)
    number, pair = next((number, pair) for number, pair in lines if pair[0] != pair[1])
    was, now = ("missing" if line is None else repr(line.rstrip("\n")[:200]) for line in pair)
    text = f"line {number} of the output is {was} before, and {now} after"
    mismatch: Mismatch | None = Mismatch(Gravity.DIFFERENT, text)
    # If only the numbers differ, they are judged as values, however the printing is divided up.
    words = ["".join(p for p in pieces if isinstance(p, str)) for pieces in (first, second)]
    literal = [_NUMBER.findall(each) for each in words]
    if _NUMBER.sub("0", texts[0]) == _NUMBER.sub("0", texts[1]) and literal[0] == literal[1]:
        values = _numbers(first), _numbers(second)
        if values[0].keys() == values[1].keys():
            found = _first(
                _values(f"printed {kind.type}", values[0][kind], values[1][kind], allowance)
                for kind in values[0]
            )
            if found or texts[0].replace("-nan", "nan") == texts[1].replace("-nan", "nan"):
                mismatch = found and replace(found, text=text)
    if mismatch:
        yield mismatch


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
