import numpy as np
import pytest

from tilewright.isa.nvidia import mma_sync as nvidia

# Shapes and strides from CUTLASS's `mma_traits_sm80.hpp` and `mma_traits_sm89.hpp`, by the rows and
# columns of A, of C, or of B's transpose, and the elements in a register. The lane comes first,
# then the element, each with its fastest digit first. They give a column-major position.
CUTLASS = {
    (8, 4, 1): ((4, 8), (8, 1)),
    (8, 8, 1): ((4, 8, 2), (8, 1, 32)),
    (16, 4, 1): ((4, 8, 2), (16, 1, 8)),
    (16, 8, 1): ((4, 8, 2, 2), (16, 1, 8, 64)),
    (8, 8, 2): ((4, 8, 2), (16, 1, 8)),
    (8, 16, 2): ((4, 8, 2, 2), (16, 1, 8, 64)),
    (16, 8, 2): ((4, 8, 2, 2), (32, 1, 16, 8)),
    (16, 16, 2): ((4, 8, 2, 2, 2), (32, 1, 16, 8, 128)),
    (8, 16, 4): ((4, 8, 4), (32, 1, 8)),
    (8, 32, 4): ((4, 8, 4, 2), (32, 1, 8, 128)),
    (16, 16, 4): ((4, 8, 4, 2), (64, 1, 16, 8)),
    (16, 32, 4): ((4, 8, 4, 2, 2), (64, 1, 16, 8, 256)),
    (8, 32, 8): ((4, 8, 8), (64, 1, 8)),
    (8, 64, 8): ((4, 8, 8, 2), (64, 1, 8, 256)),
    (16, 32, 8): ((4, 8, 8, 2), (128, 1, 16, 8)),
    (16, 64, 8): ((4, 8, 8, 2, 2), (128, 1, 16, 8, 512)),
}


@pytest.mark.parametrize("record", nvidia.INSTRUCTIONS, ids=lambda record: record.name)
def test_layouts_equal_those_of_cutlass(record):
    m, n, k = record.shape
    run = 8 if record.a.element == nvidia.I4 else max(1, 4 // record.a.element.itemsize)
    for role, key in {"a": (m, k, run), "b": (n, k, run), "c": (m, n, 2)}.items():
        layout, (sizes, strides) = record.layouts[role], CUTLASS[key]
        digits = np.unravel_index(np.arange(key[0] * key[1]), sizes, order="F")
        expected = np.dot(strides, digits).reshape(-1, 32).T
        down, across = (layout.rows, layout.columns)[:: -1 if role == "b" else 1]
        assert np.array_equal(down + key[0] * across, expected), role


def test_fp8_does_not_take_the_arithmetic_that_was_recorded_through_wgmma():
    with_a_model = {
        nvidia.FACTOR_NAMES[record.a.element]
        for record in nvidia.INSTRUCTIONS
        if nvidia.accumulation_of(record, "h100")
    }
    assert with_a_model == {"f16", "bf16", "tf32"}
