"""Programs of one AMD op, and inputs for them."""

from itertools import product

import ml_dtypes
import numpy as np

from tilewright.isa.amd import matrix_cores as amd

from support.amd_layouts import distribute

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


SCALED = [record for record in amd.MFMA if record.block]
PLAIN = [record for record in amd.INSTRUCTIONS if not record.block]
E8M0 = "f8E8M0FNU"


def label(record):
    return f"{record.name}-{NAMES[record.a.element]}-{NAMES[record.b.element]}"


def named(name, element):
    pair = (np.dtype(TYPES[element]),) * 2
    return next(r for r in amd.INSTRUCTIONS if (r.name, r.a.element, r.b.element) == (name, *pair))


FP4 = named("v_mfma_scale_f32_16x16x128_f8f6f4", "f4E2M1FN")
FP8 = named("v_mfma_scale_f32_16x16x128_f8f6f4", "f8E4M3FN")
F16 = named("v_mfma_f32_16x16x16_f16", "f16")


def types_of(record):
    parts = ((record.layouts[r].count, NAMES[getattr(record, r).element]) for r in "abc")
    return [name if count == 1 else f"vector<{count}x{name}>" for count, name in parts]


def plain_op(record, types=None, attributes="", blgp="none"):
    shape, types = "x".join(map(str, record.shape)), ", ".join(types or types_of(record))
    if record.lanes == 32:
        return f"%r = amdgpu.wmma {shape} %a * %b + %c {attributes} : {types}"
    return f"%r = amdgpu.mfma {shape} %a * %b + %c {attributes} blgp = {blgp} : {types}"


def plain(record, types=None, **options):
    a, b, c = types or types_of(record)
    return function(plain_op(record, types, **options), c, a=a, b=b, c=c)


def scaled(record, indices=(0, 0), scale=E8M0, before="", scale_a="%s"):
    (a, b, c), shape = types_of(record), "x".join(map(str, record.shape))
    body = (
        f"{before}\n%r = amdgpu.scaled_mfma {shape} ({scale_a}[{indices[0]}] * %a)"
        f" * (%t[{indices[1]}] * %b) + %c : {scale}, {a}, {scale}, {b}, {c}"
    )
    return function(body, c, a=a, b=b, c=c, s=scale, t=scale)


def matrices(record, seed=0):
    """Few enough bits that float64 sums them exactly, in any order."""
    rng, (m, n, k) = np.random.default_rng(seed), record.shape
    shapes, found = {"a": (m, k), "b": (k, n), "c": (m, n)}, []
    for role, shape in shapes.items():
        element = getattr(record, role).element
        numbers = rng.integers(-128, 128, shape)
        found.append((numbers if element.kind == "i" else numbers / 32).astype(element))
    return found


def in_lanes(record, *operands):
    roles = "a", "b", "c", "scale_a", "scale_b"
    parts = (distribute(record, role, each) for role, each in zip(roles, operands, strict=False))
    return [each[:, 0] if each.shape[1] == 1 else each for each in parts]


def expected(record, a, b, c, scale_a=None, scale_b=None):
    a, b, c = (each.astype(np.float64) for each in (a, b, c))
    if scale_a is not None:
        a = a * scale_a.astype(np.float64).repeat(32, axis=1)
        b = b * scale_b.astype(np.float64).repeat(32, axis=0)
    return distribute(record, "c", (a @ b + c).astype(record.c.element))


def block_scales(record, seed=0):
    """No two blocks of a row or column have the same scale."""
    rng, (m, _, k) = np.random.default_rng(seed), record.shape
    codes = rng.permuted(np.tile(np.arange(123, 131), (2, m, 1)), axis=-1)[..., : k // 32]
    return e8m0(codes[0]), e8m0(codes[1].T)


MX_FLOATS = ["mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4"]  # by cbsz and blgp
KERNELS = [
    *((chip, each, each) for chip, each in product(["gfx942", "gfx950"], ["f16", "bf16", "i8"])),
    *product(["gfx950"], MX_FLOATS, MX_FLOATS),
    *product(["gfx1250"], MX_FLOATS, ["bf16"]),
]
