"""Each version_*.safetensors is in that version of our format. They must load for good.

Never rewrite them.
"""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

from support.number_formats import SCALED
from support.planes import contents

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
@pytest.mark.parametrize("format", [*PLAIN, *SCALED])
def test_each_format(file, format):
    assert_same(tw.load(file, format), original(format))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
@pytest.mark.parametrize("expert", [0, 1])
def test_a_stack(file, expert):
    assert_same(tw.load(file, "stack", expert=expert), original("nvfp4", expert))


def test_skipping_everything_migrates_a_file(command):
    assert command("quantize", FILES[0], "--weights", "f32", "--skip", "*", "-o", "new")[0] == 0
    assert Path("new").read_bytes() == FILES[1].read_bytes()


# Formats with other planes than one of scales, and variants: each plane's type, shape and bound.
PLANES_FILE = Path(__file__).with_name("version_2_planes.safetensors")
INT4, INT8, FP8 = (("u1", (3, 70), 16), ("i1", (3, 70), 256), ("u1", (130, 3), 120))
SUPER, SIX_BITS, HALVES = ("f2", (3, 1), 99), ("u1", (3, 8), 64), ("f2", (3, 2), 99)
PLANES = {
    "int4_g32": {"elements": INT4, "scales": ("f2", (3, 3), 99)},
    "int4_g64": {"elements": INT4, "scales": HALVES, "zero_points": ("u1", (3, 2), 16)},
    "int4_g128": {"elements": INT4, "scales": (ml_dtypes.bfloat16, (3, 1), 99)},
    "int4_g32 reordered": {
        "elements": ("u1", (3, 96), 16),
        "scales": ("f4", (3, 3), 99),
        "g_idx": ("i4", (96,), 3),
    },
    "int8_g32": {"elements": INT8, "scales": ("f2", (3, 3), 99)},
    "int8_row": {"elements": INT8, "scales": ("f4", (3,), 99)},
    "fp8_e4m3_b128": {"elements": FP8, "scales": ("f4", (2, 1), 99)},
    "fp8_e4m3_b128 by rows": {"elements": FP8, "scales": ("f4", (130, 1), 99)},
    "nvfp4 by rows": {
        "elements": INT4,
        "scales": ("u1", (3, 5), 99),
        "global_scale": ("f8", (3,), 99),
    },
    "q4_1": {"elements": ("u1", (3, 64), 16), "scales": HALVES, "mins": HALVES},
    "q5_0": {"elements": ("u1", (3, 64), 32), "scales": HALVES},
    "q5_1": {"elements": ("u1", (3, 64), 32), "scales": HALVES, "mins": HALVES},
    "q4_k": {
        "elements": ("u1", (3, 256), 16),
        "scales": SIX_BITS,
        "mins": SIX_BITS,
        "super_scales": SUPER,
        "super_mins": SUPER,
    },
    "q6_k": {
        "elements": ("u1", (3, 256), 64),
        "scales": ("i1", (3, 16), 256),
        "super_scales": SUPER,
    },
}


def with_planes(name):
    planes = {
        plane: ((np.arange(np.prod(shape)) * 7 + len(plane)) % bound).reshape(shape).astype(dtype)
        for plane, (dtype, shape, bound) in PLANES[name].items()
    }
    return tw.Weights.from_parts(name.split()[0], **planes)


@pytest.mark.parametrize("name", PLANES)
def test_each_set_of_planes(name):
    assert contents(tw.load(PLANES_FILE, name)) == contents(with_planes(name))


def test_skipping_everything_keeps_every_variant(command):
    assert command("quantize", PLANES_FILE, "--weights", "f32", "--skip", "*", "-o", "new")[0] == 0
    for name in PLANES:
        assert contents(tw.load("new", name)) == contents(with_planes(name))
