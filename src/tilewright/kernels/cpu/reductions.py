"""Combining the lanes of vectors, whose number is a power of two."""

from collections.abc import Sequence

from tilewright.builder import Builder, Value


def across_lanes(b: Builder, kind: str, vector: Value) -> Value:
    """The result in every lane. `kind` is as for `Builder.combine`."""
    (lanes,) = vector.shape
    for bit in range(lanes.bit_length() - 1):
        swapped = b.shuffle(vector, vector, (lane ^ 1 << bit for lane in range(lanes)))
        vector = b.combine(kind, vector, swapped)
    return vector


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
