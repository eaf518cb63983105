"""Which kind of floats each trial gets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, cycle, islice
from math import inf, nan
from sys import float_info

from tilewright.checker import numbers
from tilewright.checker.numbers import Flavour
from tilewright.checker.space import Filling
from tilewright.interpreter.core.kinds import Kind

_USUAL = (
    *(Flavour.TINY, Flavour.WHOLE, Flavour.GENERAL, Flavour.EXTREME, Flavour.NON_FINITE),
    *(Flavour.TINY, Flavour.GENERAL, Flavour.ZEROS, Flavour.NON_FINITE, Flavour.POSITIVE),
)
_FIRST = 5  # of each sort, which are all that a slow function gets
_UNIFORM = (
    *((value, Flavour.WHOLE) for value in (nan, -inf, inf, -float_info.max, float_info.max)),
    *((value, Flavour.ZEROS) for value in (inf, -inf, nan)),
)
# Each with whether agreement on it counts. A zero would make two wrong products agree.
_EXACT = (
    *((Flavour.SIGNS, True), (Flavour.TINY, False), (Flavour.POSITIVE, True)),
    *((Flavour.SIGNS, True), (Flavour.ZEROS, False), (Flavour.SIGNS, True)),
)


def fillings(
    seed: tuple[int, ...], kinds: Sequence[Kind], computes: Callable[[], bool]
) -> Iterator[tuple[Filling, bool]]:
    """Each with whether masks are to be empty. `computes` says if floats do more than move."""
    usual = _usual(seed, kinds)
    probes = ((each, False) for each in _probes(seed, kinds))
    for batch in chain([_FIRST], cycle([1])):
        yield from islice(usual, batch)
        if computes() and any(kind.is_float for kind in kinds):
            yield from islice(probes, batch)


def _usual(seed: tuple[int, ...], kinds: Sequence[Kind]) -> Iterator[tuple[Filling, bool]]:
    """Inf and NaN go into one argument at a time, with masks as they come and then empty.

    In several at once, they would drown each other.
    """
    hosts = [i for i, k in enumerate(kinds) if k.is_float and len(numbers.non_finite_values(k))]
    turns = cycle((host, empty) for host in (*hosts, None) for empty in (False, True))
    for number, flavour in enumerate(cycle(_USUAL)):
        only, empty = next(turns) if flavour is Flavour.NON_FINITE else (None, False)
        yield Filling((*seed, number), flavour, only), empty


def _probes(seed: tuple[int, ...], kinds: Sequence[Kind]) -> Iterator[Filling]:
    """For what passes for rounding on other inputs: narrower types, other casts, inf and NaN."""
    hosts = [i for i, kind in enumerate(kinds) if kind.is_float]
    groups = [*hosts, None] if len(hosts) > 1 else hosts
    uniform = cycle(
        Filling(seed, Flavour.WHOLE, only, rest, value)
        for value, rest in _UNIFORM
        for only in groups
    )
    sparse = (Filling(seed, Flavour.SPARSE, host, Flavour.NEAR_ONE) for host in cycle(hosts))
    short, near_one, scaled, ties = (
        cycle([Filling(seed, flavour)])
        for flavour in (Flavour.SHORT, Flavour.NEAR_ONE, Flavour.SCALED, Flavour.TIES)
    )
    sources = short, scaled, uniform, near_one, sparse, ties, uniform, ties, uniform
    for number, source in zip(count(), cycle(sources)):
        yield replace(next(source), seed=(*seed, number, 0))


def exact_variants(filling: Filling) -> Iterator[tuple[Filling, bool]]:
    """With the same integers, and floats that are likely to keep arithmetic exact."""
    for variant, (flavour, counts) in enumerate(_EXACT, 1):
        yield Filling(filling.seed, flavour, variant=variant), counts
