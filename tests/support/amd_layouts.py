"""Where AMD's sources put each element of a matrix: (lane, position within the lane).

They go the other way from the records in `isa`, and share nothing with them.
"""

import numpy as np


def of_input(row, k, shape, element, lanes):
    """For A[row, k], and for B[k, row]."""
    size, _, depth = shape
    if lanes == 32:
        return row + 16 * (k // 8 % 2), 8 * (k // 16) + k % 8
    if "float8" in element.name and depth == 128:
        return 16 * (k % 64 // 16) + row, 16 * (k // 64) + k % 16
    if "float8" in element.name and depth == 64:
        return 16 * (2 * (k % 32 // 16) + row // 16) + row % 16, 16 * (k // 32) + k % 16
    count = depth * size // 64
    return size * (k // count) + row, k % count


def of_result(row, column, shape, lanes):
    if lanes == 32:
        return 16 * (row // 8) + column, row % 8
    if shape[0] == 16:
        return 16 * (row // 4) + column, row % 4
    return 32 * (row // 4 % 2) + column, 4 * (row // 8) + row % 4


def places(record, role):
    """For each element of the operand's matrix."""
    (m, n, k), lanes = record.shape, record.lanes
    if role == "c":
        return of_result(*np.indices((m, n)), record.shape, lanes)
    row, k = np.indices((m, k // 32 if role.startswith("scale") else k))
    if role.startswith("scale"):
        found = m * k + row, 0 * k
    else:
        found = of_input(row, k, record.shape, getattr(record, role).element, lanes)
    return found if role.endswith("a") else tuple(each.T for each in found)


def distribute(record, role, matrix):
    """A matrix as [lanes, count]."""
    parts = np.zeros((record.lanes, matrix.size // record.lanes), matrix.dtype)
    parts[places(record, role)] = matrix
    return parts
