import numpy as np
import pytest

import tilewright as tw

from support.oracles import shared

RECORDINGS = [f"a100-{f}" for f in ("f16", "bf16", "tf32")]
RECORDINGS += [f"h100-{f}" for f in ("f16", "bf16", "tf32", "e4m3", "e5m2")]


@pytest.mark.parametrize("name", RECORDINGS)
def test_every_row_recorded_on_hardware(name):
    rows, (chip, format) = np.load(shared(f"tensor-cores/{name}.npz")), name.split("-")
    found = tw.dot(rows["a"], rows["b"], rows["c"], format=format, numerics=chip)
    assert len(found) == 1000
    assert found.tobytes() == rows["d"].tobytes()


def test_long_rows_are_summed_a_group_at_a_time():
    a, b = np.random.default_rng(0).standard_normal((2, 3, 50, 21))
    total = np.ones((3, 50))
    for k in 0, 8, 16:
        total = tw.dot(a[..., k : k + 8], b[..., k : k + 8], total, format="f16", numerics="a100")
    assert tw.dot(a, b, 1, format="F16", numerics="A100").tobytes() == total.tobytes()


@pytest.mark.parametrize(
    "a, b, c, format, chip, expected",
    [
        ([], [], 3, "f16", "h100", 3),
        ([2**-13] * 8, [2**-12] * 8, 1, "f16", "h100", 1 + 2**-22),  # it keeps 25 bits
        ([2**-13] * 8, [2**-12] * 8, 1, "f16", "a100", 1),
        ([0, 2**-24], [60000, 2**-24], 0, "f16", "a100", 2**-48),  # zero has no exponent
        ([1 + 2**-10 + 2**-11], [1], 0, "tf32", "h100", 1 + 2**-10),
        ([np.inf, 1], [1, 1], 0, "bf16", "h100", np.inf),
        ([np.inf, 1], [0, 1], 0, "bf16", "h100", np.nan),
        ([np.inf], [1], -np.inf, "e5m2", "h100", np.nan),
        ([2.0**127], [2], 0, "bf16", "h100", np.inf),
    ],
)
def test_edges(a, b, c, format, chip, expected):
    np.testing.assert_array_equal(tw.dot(a, b, c, format=format, numerics=chip), expected)


@pytest.mark.parametrize(
    "arguments, options, message",
    [
        (([1], [1], 0), {"numerics": "v100"}, "a100, h100"),
        (([1], [1], 0), {"format": "mxfp4"}, "unknown format"),
        (([1], [1], 0), {"format": "e4m3"}, "the a100 has no e4m3"),
        (([1], [1, 2], 0), {}, "one shape"),
        ((1, 1, 0), {}, "one shape"),
        (([[1]], [[1]], [1, 2]), {}, "c must be"),
        (([1j], [1], 0), {}, "real numbers"),
    ],
)
def test_refusals(arguments, options, message):
    with pytest.raises(tw.Error, match=message):
        tw.dot(*arguments, **{"format": "f16", "numerics": "a100", **options})
