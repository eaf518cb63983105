"""Programs of one AMD op, and inputs for them."""

from itertools import product

import ml_dtypes
import numpy as np

TYPES = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "i8": np.int8,
    "i32": np.int32,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "f6E2M3FN": ml_dtypes.float6_e2m3fn,
    "f6E3M2FN": ml_dtypes.float6_e3m2fn,
    "f4E2M1FN": ml_dtypes.float4_e2m1fn,
}
NAMES = {np.dtype(dtype): name for name, dtype in TYPES.items()}
SCALES = "vector<4xf8E8M0FNU>"


def function(body, result, **arguments):
    """`body` defines %r."""
    listed = ", ".join(f"%{name}: {type}" for name, type in arguments.items())
    return f"func.func @main({listed}) -> {result} {{\n{body}\nreturn %r : {result}\n}}"


def e8m0(codes):
    return np.asarray(codes, np.uint8).view(ml_dtypes.float8_e8m0fnu)


def extension_cases():
    """Each legal (source, blockSize, firstScaleLane, firstScaleByte), from the op's description."""
    for source, lane in product(("f4E2M1FN", "f6E2M3FN", "f6E3M2FN"), (0, 16)):
        for block, byte in (32, 0), (32, 2), (16, 0), (16, 1):
            yield source, block, lane, byte
    for source in "f8E4M3FN", "f8E5M2":
        yield from product([source], [32], (0, 16), range(4))
        yield from [(source, 16, 0, 0), (source, 16, 16, 2)]


def count_of(source):
    return 16 if source.startswith("f6") else 8


def extension(source, block, lane, byte, result="f32"):
    packed, wide = (f"vector<{count_of(source)}x{each}>" for each in (source, result))
    body = (
        f"%r = amdgpu.scaled_ext_packed_matrix %v scale(%s) blockSize({block})"
        f" firstScaleLane({lane}) firstScaleByte({byte}) : {packed}, {SCALES} -> {wide}"
    )
    return function(body, wide, v=packed, s=SCALES)


def extension_inputs(source):
    """Random codes, NaNs among them, and another scale in each byte of each lane."""
    rng, dtype = np.random.default_rng(0), TYPES[source]
    codes = rng.integers(2 ** ml_dtypes.finfo(dtype).bits, size=(32, count_of(source)))
    return codes.astype(np.uint8).view(dtype), e8m0(64 + rng.permutation(128).reshape(32, 4))
