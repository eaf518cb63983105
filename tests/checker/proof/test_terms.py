"""Arrays of terms compute what NumPy does, in both encodings."""

import random

import numpy as np
import pytest
import z3

from tilewright.checker.proof.terms.arrays import TermArray, lifted
from tilewright.checker.proof.terms.core import Pool, Unprovable, all_of, not_
from tilewright.checker.proof.terms.encodings import BITWISE, SHIFTS, BitVectors, Integers, parts_of
from tilewright.checker.proof.terms.integers import equal

DTYPES = [np.dtype(each) for each in ("i1", "u1", "i4", "i8", "u8")]
LENGTH = 3


def nonzero(array):
    return np.where(array == 0, np.ones(1, array.dtype), array)


BINARY = [
    *(np.add, np.subtract, np.multiply, np.minimum, np.maximum, np.left_shift, np.right_shift),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor),
    lambda a, b: a // nonzero(b),
    lambda a, b: a % nonzero(b),
    lambda a, b: np.fmod(a, nonzero(b)),
    lambda a, b: (a - np.fmod(a, nonzero(b))) // nonzero(b),
    lambda a, b: np.where(a < b, a, ~b),
    lambda a, b: (a >= b).astype(a.dtype) * b - (a != b).astype(a.dtype),
    lambda a, b: (a << 3 >> 3) | (b & 3) << 2,
    lambda a, b: np.abs(a) - np.cumsum(b, 0).astype(a.dtype),
    lambda a, b: (a.astype(np.int8) * b.astype(np.uint8)).astype(a.dtype),
    lambda a, b: a[(b % LENGTH).astype(np.int64)],
]


def numbers(rng, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = [0, 1, 2, 3, 4, 7, 8, low, high, max(low, -1), max(low, -4), rng.randint(low, high)]
    return np.array([rng.choice(edges) for _ in range(LENGTH)], dtype)


def expression(rng, dtype, variables, depth):
    """On NumPy's arrays, and on terms."""
    if not depth:
        constant = numbers(rng, dtype)
        return rng.choice([*variables, (constant, lifted(constant))])
    function = rng.choice(BINARY)
    operands = [expression(rng, dtype, variables, rng.randrange(depth)) for _ in range(2)]
    return tuple(function(*side) for side in zip(*operands, strict=True))


def answer(encoding, conditions):
    solver = z3.Solver()
    solver.from_string(encoding(conditions).text)
    return solver.check()


@pytest.mark.first_tier("0", "1")
@pytest.mark.parametrize("seed", range(6))
def test_terms_agree_with_numpy(seed):
    rng = random.Random(seed)
    for _ in range(25):
        pool, dtype, pins, variables = Pool(10**6), rng.choice(DTYPES), [], []
        for name in "ab":
            values, info = numbers(rng, dtype), np.iinfo(dtype)
            terms = [pool.unknown((name, i), int(info.min), int(info.max)) for i in range(LENGTH)]
            pins += map(equal, terms, values.tolist())
            variables.append((values, TermArray(terms, dtype)))
        with np.errstate(all="ignore"):
            wanted, found = expression(rng, dtype, variables, 3)
        assert found.dtype == wanted.dtype
        agrees = all_of(map(equal, found.items, wanted.tolist()))
        has_bits = any(term.op in (*BITWISE, *SHIFTS) for term in parts_of([agrees]))
        for encoding in [BitVectors] if has_bits else [BitVectors, Integers]:
            assert answer(encoding, [*pins, not_(agrees)]) == z3.unsat
            assert answer(encoding, [*pins, agrees]) == z3.sat


@pytest.mark.parametrize(
    "use",
    [bool, int, np.asarray, np.sqrt, np.sort, lambda a: a.argmax(), lambda a: a.astype("f4")],
)
def test_what_has_no_model_is_refused(use):
    with pytest.raises(Unprovable):
        use(TermArray([Pool(10).unknown("x", 0, 9)], np.dtype(np.int64)))
