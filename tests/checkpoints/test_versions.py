"""Each version_*.safetensors is in that version of our format. They must load for good.

Never rewrite them.
"""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

from support.number_formats import FORMATS

FILES = [Path(__file__).with_name(f"version_{number}.safetensors") for number in (1, 2)]
PLAIN = {"f32": "f4", "f16": "f2", "bf16": ml_dtypes.bfloat16, "i8": "i1", "u8": "u1"}


def original(format, expert=0):
    """The 3 x 37 matrices in the file."""
    numbers = np.arange(111).reshape(3, 37) * 7 + expert
    if format in PLAIN:
        return tw.Weights.from_parts(format, numbers.astype(PLAIN[format]))
    codes = np.uint8(numbers % (16 if "fp4" in format else 64 if "fp6" in format else 256))
    if format.startswith("fp8"):
        return tw.Weights.from_parts(format, codes, np.float32([0.1, 2, -3]))
    if format == "nvfp4":
        scales = np.uint8(50 + numbers[:, :3] % 9)
        return tw.Weights.from_parts(format, codes, scales, global_scale=np.float32(0.1 + expert))
    return tw.Weights.from_parts(format, codes, np.uint8([[127, 0], [120, 255], [131, 140]]))


def assert_same(w, expected):
    assert (w.format, w.shape) == (expected.format, (3, 37))
    assert w.elements.tobytes() == expected.elements.tobytes()
    assert w.dequantize().tobytes() == expected.dequantize().tobytes()


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
@pytest.mark.parametrize("format", [*FORMATS, "i8", "u8"])
def test_each_format(file, format):
    assert_same(tw.load(file, format), original(format))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
@pytest.mark.parametrize("expert", [0, 1])
def test_a_stack(file, expert):
    assert_same(tw.load(file, "stack", expert=expert), original("nvfp4", expert))


def test_skipping_everything_migrates_a_file(command):
    assert command("quantize", FILES[0], "--weights", "f32", "--skip", "*", "-o", "new")[0] == 0
    assert Path("new").read_bytes() == FILES[1].read_bytes()
