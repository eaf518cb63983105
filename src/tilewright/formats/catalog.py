"""Every number format, as data."""

from tilewright.formats.dtypes import (
    BF16,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    E8M0,
    F16,
    F32,
    F64,
    I8,
    U8,
    DType,
)
from tilewright.formats.record import WHOLE, Expression, Format, Plane


def _elements(type: DType, bits: int = 8) -> Plane:
    return Plane("elements", type, bits=bits)


def _group_scales(columns: int) -> Plane:
    return Plane("scales", F32, columns, narrower=(BF16, F16))


def _int4(columns: int) -> Expression:
    zero_points = Plane("zero_points", U8, columns, bits=4, default=8)
    return (_elements(U8, 4) - zero_points) * _group_scales(columns)


def _ggml_block(name: str, value: Expression) -> Format:
    return Format(name, value, k_multiple=32, is_made_by_quantize=False)


def _k_quant(name: str, value: Expression) -> Format:
    return Format(name, value, k_multiple=256, is_made_by_quantize=False)


def _with_mins(bits: int) -> Expression:
    scales, mins = (Plane(name, U8, 32, bits=6) for name in ("scales", "mins"))
    return _elements(U8, bits) * (_SUPER_SCALES * scales) - Plane("super_mins", F16, 256) * mins


_F16_SCALES = Plane("scales", F16, 32)
_F16_MINS = Plane("mins", F16, 32)
_SUPER_SCALES = Plane("super_scales", F16, 256)
_MX_SCALES = Plane("scales", E8M0, 32)
_ROW_SCALES = Plane("scales", F32, WHOLE)
_GLOBAL_SCALE = Plane("global_scale", F64, WHOLE, WHOLE)

FORMATS = {
    format.name: format
    for format in (
        Format("f32", _elements(F32)),
        Format("f16", _elements(F16)),
        Format("bf16", _elements(BF16)),
        Format("fp8_e4m3", _elements(E4M3) * _ROW_SCALES),
        Format("fp8_e5m2", _elements(E5M2) * _ROW_SCALES),
        Format("fp8_e4m3_b128", _elements(E4M3) * Plane("scales", F32, 128, 128)),
        Format("mxfp8_e4m3", _elements(E4M3) * _MX_SCALES),
        Format("mxfp8_e5m2", _elements(E5M2) * _MX_SCALES),
        Format("mxfp6_e2m3", _elements(E2M3) * _MX_SCALES),
        Format("mxfp6_e3m2", _elements(E3M2) * _MX_SCALES),
        Format("mxfp4", _elements(E2M1) * _MX_SCALES),
        Format("mxint8", _elements(I8) * _MX_SCALES * 2**-6),
        Format("nvfp4", _elements(E2M1) * Plane("scales", E4M3, 16) * _GLOBAL_SCALE),
        Format("int8_g32", _elements(I8) * _group_scales(32)),
        Format("int8_row", _elements(I8) * _ROW_SCALES),
        Format("int4_g32", _int4(32)),
        Format("int4_g64", _int4(64)),
        Format("int4_g128", _int4(128)),
        _ggml_block("q4_1", _elements(U8, 4) * _F16_SCALES + _F16_MINS),
        _ggml_block("q5_0", (_elements(U8, 5) - 16) * _F16_SCALES),
        _ggml_block("q5_1", _elements(U8, 5) * _F16_SCALES + _F16_MINS),
        _k_quant("q4_k", _with_mins(4)),
        _k_quant("q5_k", _with_mins(5)),
        _k_quant("q6_k", (_elements(U8, 6) - 32) * _SUPER_SCALES * Plane("scales", I8, 16)),
        Format("i8", _elements(I8)),
        Format("u8", _elements(U8)),
    )
}
FLOAT_FORMATS = {name: format for name, format in FORMATS.items() if not format.is_integer}
MADE_FORMATS = {name: each for name, each in FLOAT_FORMATS.items() if each.is_made_by_quantize}
MX_FORMATS = {name: format for name, format in FORMATS.items() if _MX_SCALES in format.side_planes}
PLAIN_FORMATS = {name: format for name, format in FORMATS.items() if format.is_plain}
