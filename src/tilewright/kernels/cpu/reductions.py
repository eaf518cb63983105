"""Combining the lanes of vectors, whose number is a power of two."""

from collections.abc import Callable, Sequence

from tilewright.builder import Builder, Value


def reduced(b: Builder, combine: Callable[[Value, Value], Value], values: Value) -> Value:
    """The elements of a vector whose length is a power of two, combined into one."""
    while (half := values.shape[0] // 2) > 0:
        values = combine(b.slice(values, 0, half), b.slice(values, half, half))
    return b.extract(values, 0)


def sum_of_each(b: Builder, vectors: Sequence[Value]) -> Value:
    """Lane i is the sum of vector i. Each round halves their number, and what is left to add."""
    lanes = len(vectors)
    while len(vectors) > 1:
        half = len(vectors) // 2
        # In each run of 2 × half lanes, half are the first vector's and half the second's.
        own = [lane + lanes * bool(lane & half) for lane in range(lanes)]
        other = [pick ^ half for pick in own]
        vectors = [
            b.shuffle(first, second, own) + b.shuffle(first, second, other)
            for first, second in zip(vectors[:half], vectors[half:], strict=True)
        ]
    return vectors[0]
