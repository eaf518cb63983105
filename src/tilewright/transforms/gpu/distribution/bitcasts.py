"""Taking a lane's fragments of a `vector.bitcast` from the whole words that hold them."""

from math import lcm
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from tilewright.formats.dtypes import Array
from tilewright.ir import types
from tilewright.transforms.gpu.distribution.fragments import Table


class Words(NamedTuple):
    table: Table  # of the operand
    positions: Array  # [fragments, count]: of each element, among those of its fragment's words


def words_for(bitcast: Operation, table: Table) -> Words | None:
    """None unless all lanes take the same bits of their words. Padding has words of its own."""
    bits, word_bits = (types.bits_of(x.type) for x in (bitcast.results[0], bitcast.operands[0]))
    per_group, words_per_group = (lcm(bits, word_bits) // each for each in (bits, word_bits))
    groups, within = np.divmod(table, per_group)
    shared = np.where(table < 0, 0, within).max(axis=0)
    if (within != shared)[table >= 0].any():
        return None
    found = [_distinct_columns(each) for each in groups.swapaxes(0, 1)]
    needed = np.full((*table.shape[:2], max(each.shape[1] for each, _ in found), 1), -1)
    for fragment, (each, _) in enumerate(found):
        needed[:, fragment, : each.shape[1], 0] = each
    words = np.where(needed < 0, -1, needed * words_per_group + np.arange(words_per_group))
    positions = np.stack([group for _, group in found]) * per_group + shared
    return Words(words.reshape(*table.shape[:2], -1), positions)


def _distinct_columns(matrix: Array) -> tuple[Array, Array]:
    """The distinct columns, and each column's index among them. They stay in the order of the
    registers, so that `ldmatrix` can load each word where it is needed.
    """
    _, first, inverse = np.unique(matrix, axis=1, return_index=True, return_inverse=True)
    return matrix[:, np.sort(first)], first.argsort().argsort()[inverse.ravel()]
