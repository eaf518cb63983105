"""The elements that fill arguments."""

from collections.abc import Callable, Sequence
from enum import Enum, auto

import numpy as np
from numpy.random import Generator

from tilewright.formats.dtypes import Array, float_info
from tilewright.interpreter.core.kinds import Kind
from tilewright.interpreter.core.rounding import epsilon, round_to

# Large arguments repeat after this many elements. A prime lines up with no usual stride.
PERIOD = 65_521


class Flavour(Enum):
    TINY = auto()  # whole numbers so small that long sums of products are exact even in bf16
    WHOLE = auto()  # larger whole numbers, which tell elements apart
    GENERAL = auto()  # every bit of the significand is used
    ZEROS = auto()  # of both signs
    EXTREME = auto()  # subnormals and the largest values
    NON_FINITE = auto()
    POSITIVE = auto()  # where a negative number or a zero would drown all the others
    SIGNS = auto()  # 1 and -1, whose products are exact however long they are
    NEAR_ONE = auto()  # every bit is used, and no product overflows or underflows
    SHORT = auto()  # near 1 with half the bits, so that products are exact and sums are not
    SPARSE = auto()  # a few of those among zeros, so that sums are short and their bounds tight
    SCALED = auto()  # far from 1, past the range of narrower types and of exp
    TIES = auto()  # at and next to the midpoints between the values of a narrower type


def _signs(rng: Generator, count: int) -> Array:
    return rng.choice([-1.0, 1.0], count)


def _near_one(rng: Generator, count: int) -> Array:
    return np.asarray(_signs(rng, count) * 2.0 ** rng.uniform(-1, 1, count))


def _sparse(rng: Generator, count: int) -> Array:
    density = max(2 / max(count, 1), rng.choice([0, 1 / 64, 1 / 16]))
    return np.where(rng.random(count) < density, _near_one(rng, count), 0)


def _scaled(rng: Generator, count: int) -> Array:
    return np.asarray(_near_one(rng, count) * 2.0 ** rng.choice([4, 7, 10, 10, 17, 17, -17, -30]))


_DRAWS: dict[Flavour, Callable[[Generator, int], Array]] = {
    Flavour.TINY: lambda rng, count: rng.integers(-2, 4, count).astype(np.float64),
    Flavour.POSITIVE: lambda rng, count: 2.0 ** rng.integers(-1, 2, count),
    Flavour.SIGNS: _signs,
    Flavour.NEAR_ONE: _near_one,
    Flavour.SPARSE: _sparse,
    Flavour.SCALED: _scaled,
}


def _ties(rng: Generator, kind: Kind, count: int, kinds: Sequence[Kind]) -> Array:
    """Rounding modes part at a tie, and rounding twice goes wrong next to one."""
    coarser = sorted({epsilon(each) for each in kinds if epsilon(each) > epsilon(kind)})
    if not coarser:
        return _scaled(rng, count)
    step = rng.choice([coarser[-1], *coarser], count)
    # Each lies above an even value, to which a tie rounds, and so away from where the others do.
    ties = 1 + step * (2 * np.floor(rng.random(count) / step / 2) + 0.5)
    return np.asarray(_signs(rng, count) * (ties + epsilon(kind) * rng.integers(0, 2, count)))


def uniform(kind: Kind, count: int, value: float) -> Array:
    """`value` if that is an inf or NaN which the type has, and otherwise its largest, so signed."""
    held = non_finite_values(kind)
    if not (value in held or (np.isnan(value) and np.isnan(held).any())):
        value = np.copysign(float(float_info(kind.dtype).max), value)
    return round_to(kind, np.full(count, value))


def floats(
    rng: Generator,
    kind: Kind,
    count: int,
    flavour: Flavour,
    constants: Sequence[float] = (),
    kinds: Sequence[Kind] = (),
) -> Array:
    """The program may compare against its `constants`, and cast to its `kinds`."""
    info = float_info(kind.dtype)
    largest, is_scale = float(info.max), info.nmant == 0
    if is_scale:
        reach = {Flavour.SIGNS: 0, Flavour.TINY: 1, Flavour.WHOLE: 3}.get(flavour, 6)
        values = 2.0 ** rng.integers(-reach, reach + 1, count)
    elif flavour in _DRAWS:
        values = _DRAWS[flavour](rng, count)
    elif flavour is Flavour.SHORT:
        unit = 2.0 ** -((info.nmant + 1) // 2 - 1)
        values = np.rint(_near_one(rng, count) / unit) * unit * 2.0 ** rng.integers(-1, 2, count)
    elif flavour is Flavour.TIES:
        values = _ties(rng, kind, count, kinds)
    elif flavour is Flavour.GENERAL:
        values = rng.standard_normal(count) * 2.0 ** rng.integers(-3, min(4, info.maxexp), count)
        near = [c + d for c in constants for d in (0, -1 - abs(c) / 4, 1 + abs(c) / 4)]
        if near and rng.random() < 0.5:
            values = _sprinkled(rng, values, np.array(near))
    else:
        reach = int(min(largest, 2 ** min(info.nmant // 2 + 1, 7)))
        values = rng.integers(-reach, reach + 1, count).astype(np.float64)
    values = values.clip(-largest, largest)
    if flavour is Flavour.ZEROS and not is_scale:
        values = np.where(rng.random(count) < 0.9, rng.choice([-0.0, -0.0, 0.0], count), values)
    if flavour is Flavour.EXTREME:
        edges = [largest, float(info.smallest_normal), float(info.smallest_subnormal), 1.0]
        if not is_scale:
            edges += [0.0, 0.5, 2.0 ** min(info.nmant + 1, info.maxexp - 1)]
            edges += [-edge for edge in edges]
        values = _sprinkled(rng, values, np.array(edges))
    if flavour is Flavour.NON_FINITE and len(specials := non_finite_values(kind)):
        values = _sprinkled(rng, values, specials)
        values[rng.integers(count) if count else slice(0)] = rng.choice(specials)
    return round_to(kind, values)


def non_finite_values(kind: Kind) -> Array:
    """Those of inf, -inf and NaN that the type has."""
    specials: Array = np.array([np.inf, -np.inf, np.nan])
    held = specials.astype(kind.dtype).astype(np.float64)
    return specials.compress((held == specials) | (np.isnan(held) & np.isnan(specials)))


def integers(rng: Generator, kind: Kind, count: int, constants: Sequence[int]) -> Array:
    """From the whole range, with many at the sign boundaries."""
    if kind.bits == 1:
        return rng.random(count) < float(rng.choice([0.5, 0.5, 0.5, 0.15, 0.85, 1]))
    bits = rng.integers(0, 2**64, count, np.uint64)
    notable = [n % 2**64 for n in (*boundaries(kind), *constants)]
    return kind.from_bits(_sprinkled(rng, bits, np.array(notable, np.uint64)))


def noise(kind: Kind, count: int) -> Array:
    """The start of one fixed stream of bits, so that narrow elements match their packed form."""
    stream = np.random.default_rng(0).bytes((min(count, PERIOD) * kind.bits + 7) // 8)
    bits = np.unpackbits(np.frombuffer(stream, np.uint8), bitorder="little").astype(np.uint64)
    digits = bits[: min(count, PERIOD) * kind.bits].reshape(-1, kind.bits)
    return np.resize(kind.from_bits(digits @ (1 << np.arange(kind.bits, dtype=np.uint64))), count)


def boundaries(kind: Kind) -> list[int]:
    """The ends of the type's range, and of the narrower types that it may be cut down to."""
    half = 2 ** (kind.bits - 1)
    narrower = [2**bits + d for bits in (7, 8, 15, 16, 31, 32) if 2**bits < half for d in (-1, 0)]
    ends = [-half, half - 1, -1, 0, 1, 1 - half]
    return ends * (1 + len(narrower) // 3) + narrower


def _sprinkled(rng: Generator, values: Array, choices: Array) -> Array:
    """Replace some values by `choices`: few in a large argument, or every sum would meet one."""
    density = 0.75 if len(values) <= 1 else rng.choice([0.5, 0.1, 2 / len(values)])
    return np.where(rng.random(len(values)) < density, rng.choice(choices, len(values)), values)
