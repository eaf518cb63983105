"""The named ops, each as the loops, the indices and the body of its generic form.

`"mnk: mk, kn -> mn"` names the loops, outermost first, and then each operand's indices. A loop
that the output lacks is a reduction. `(h+y)` is a window: h * stride + y * dilation. `...` is the
output's every loop, and an operand with no indices is a scalar.
"""

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.dialects.builtin import FloatAttr, IntegerAttr, f64, i32, i64
from xdsl.ir import SSAValue

from tilewright.dialects.linalg.attributes import Function
from tilewright.dialects.linalg.scalars import Scalars, arity

Body = Callable[..., SSAValue]  # of a `Scalars`, and an element of each operand


@dataclass(frozen=True)
class Row:
    indices: str
    body: Body
    unsigned: bool = False  # how its integers are cast
    options: tuple[str, ...] = ()  # the properties that it takes


def _copy(s: Scalars, x: SSAValue, out: SSAValue) -> SSAValue:
    return s.cast(x, out.type)


def _fill(s: Scalars, x: SSAValue, out: SSAValue) -> SSAValue:
    return x


def _product(s: Scalars, a: SSAValue, b: SSAValue, out: SSAValue) -> SSAValue:
    return s.apply("add", out, s.apply("mul", s.cast(a, out.type), s.cast(b, out.type)))


def _quantized_product(
    s: Scalars, a: SSAValue, b: SSAValue, a_zero: SSAValue, b_zero: SSAValue, out: SSAValue
) -> SSAValue:
    a, b = (
        s.apply("sub", s.cast(x, out.type), s.cast(zero, out.type))
        for x, zero in ((a, a_zero), (b, b_zero))
    )
    return _product(s, a, b, out)


def _random(s: Scalars, low: SSAValue, high: SSAValue, seed: SSAValue, out: SSAValue) -> SSAValue:
    """Two steps of a linear congruential generator, scaled from 32 bits to [low, high]."""

    def step(state: SSAValue) -> SSAValue:
        state = s.apply("mul", state, s.constant(IntegerAttr(1103515245, i32)))
        return s.apply("add", state, s.constant(IntegerAttr(12345, i32)))

    row, column = (s.cast(s.index(loop), i32) for loop in (0, 1))
    state = step(s.apply("add", column, step(s.apply("add", row, seed))))
    draw = s.apply("add", s.cast(s.constant(IntegerAttr(2**31 - 1, i64)), f64), s.cast(state, f64))
    unit = s.apply("mul", s.apply("sub", high, low), s.constant(FloatAttr(2.3283064e-10, f64)))
    return s.cast(s.apply("add", s.apply("mul", draw, unit), low), out.type)


def elementwise(function: Function) -> Row:
    indices = ", ".join(["..."] * arity(function))
    return Row(f"...: {indices} -> ...", lambda s, *elements: s.apply(function, *elements[:-1]))


_WINDOW = "strides", "dilations"
_MAPS = "indexing_maps", "cast"


def _quantized(indices: str, options: tuple[str, ...] = ()) -> Row:
    return Row(indices.replace(" ->", ", , ->"), _quantized_product, options=options)


def _pooling(indices: str, kind: str) -> Row:
    """The second operand only gives the window's shape."""
    function = {"sum": "add", "max": "max_signed", "min": "min_signed"}.get(kind, kind)

    def body(s: Scalars, x: SSAValue, window: SSAValue, out: SSAValue) -> SSAValue:
        return s.apply(function, out, s.cast(x, out.type))

    return Row(indices, body, kind.endswith("unsigned"), _WINDOW)


_MATMUL, _BATCH_MATMUL = "mnk: mk, kn -> mn", "bmnk: bmk, bkn -> bmn"
_PRODUCTS = {
    "dot": "k: k, k ->",
    "matvec": "mk: mk, k -> m",
    "vecmat": "nk: k, kn -> n",
    "batch_matvec": "bmk: bmk, bk -> bm",
    "batch_vecmat": "bnk: bk, bkn -> bn",
    "mmt4d": "MNKmnk: MKmk, NKnk -> MNmn",
    "batch_mmt4d": "bMNKmnk: bMKmk, bNKnk -> bMNmn",
    "conv_1d": "wx: (w+x), x -> w",
    "conv_2d": "hwyx: (h+y)(w+x), yx -> hw",
    "conv_3d": "dhwzyx: (d+z)(h+y)(w+x), zyx -> dhw",
}
_CONVOLUTIONS = {
    "conv_1d_ncw_fcw": "nfwcx: nc(w+x), fcx -> nfw",
    "conv_1d_nwc_wcf": "nwfxc: n(w+x)c, xcf -> nwf",
    "conv_2d_nchw_fchw": "nfhwcyx: nc(h+y)(w+x), fcyx -> nfhw",
    "conv_2d_ngchw_fgchw": "ngfhwcyx: ngc(h+y)(w+x), fgcyx -> ngfhw",
    "conv_2d_ngchw_gfchw": "ngfhwcyx: ngc(h+y)(w+x), gfcyx -> ngfhw",
    "conv_2d_nhwc_fhwc": "nhwfyxc: n(h+y)(w+x)c, fyxc -> nhwf",
    "conv_2d_nhwc_hwcf": "nhwfyxc: n(h+y)(w+x)c, yxcf -> nhwf",
    "conv_2d_nhwgc_gfhwc": "nhwgfyxc: n(h+y)(w+x)gc, gfyxc -> nhwgf",
    "conv_3d_ncdhw_fcdhw": "nfdhwczyx: nc(d+z)(h+y)(w+x), fczyx -> nfdhw",
    "conv_3d_ndhwc_dhwcf": "ndhwfzyxc: n(d+z)(h+y)(w+x)c, zyxcf -> ndhwf",
    "depthwise_conv_1d_ncw_cw": "nwcx: nc(w+x), cx -> ncw",
    "depthwise_conv_1d_nwc_wc": "nwcx: n(w+x)c, xc -> nwc",
    "depthwise_conv_1d_nwc_wcm": "nwcmx: n(w+x)c, xcm -> nwcm",
    "depthwise_conv_2d_nchw_chw": "nhwcyx: nc(h+y)(w+x), cyx -> nchw",
    "depthwise_conv_2d_nhwc_hwc": "nhwcyx: n(h+y)(w+x)c, yxc -> nhwc",
    "depthwise_conv_2d_nhwc_hwcm": "nhwcmyx: n(h+y)(w+x)c, yxcm -> nhwcm",
    "depthwise_conv_3d_ncdhw_cdhw": "ndhwzyxc: nc(d+z)(h+y)(w+x), czyx -> ncdhw",
    "depthwise_conv_3d_ndhwc_dhwc": "ndhwzyxc: n(d+z)(h+y)(w+x)c, zyxc -> ndhwc",
    "depthwise_conv_3d_ndhwc_dhwcm": "ndhwmzyxc: n(d+z)(h+y)(w+x)c, zyxcm -> ndhwcm",
}
_ALSO_QUANTIZED = (
    *("conv_2d_nchw_fchw", "conv_2d_ngchw_gfchw", "conv_2d_nhwc_fhwc", "conv_2d_nhwc_hwcf"),
    *("conv_2d_nhwgc_gfhwc", "conv_3d_ndhwc_dhwcf"),
    *("depthwise_conv_2d_nhwc_hwc", "depthwise_conv_2d_nhwc_hwcm"),
)
_POOLINGS = {
    "ncw": ("ncwx: nc(w+x), x -> ncw", "sum max"),
    "nwc": ("nwcx: n(w+x)c, x -> nwc", "sum max min max_unsigned min_unsigned"),
    "nchw": ("nchwyx: nc(h+y)(w+x), yx -> nchw", "sum max"),
    "nhwc": ("nhwcyx: n(h+y)(w+x)c, yx -> nhwc", "sum max min max_unsigned min_unsigned"),
    "ndhwc": ("ndhwczyx: n(d+z)(h+y)(w+x)c, zyx -> ndhwc", "sum max min"),
}

TABLE: dict[str, Row] = {
    "copy": Row("...: ... -> ...", _copy, options=("cast",)),
    "fill": Row("...: -> ...", _fill),
    "fill_rng_2d": Row("mn: , , -> mn", _random),
    **{
        function.removesuffix("_signed"): elementwise(function)
        for function in Function
        if function not in ("max_unsigned", "min_unsigned")
    },
    "matmul": Row(_MATMUL, _product, options=_MAPS),
    "batch_matmul": Row(_BATCH_MATMUL, _product, options=_MAPS),
    "batch_reduce_matmul": Row("bmnk: bmk, bkn -> mn", _product, options=_MAPS),
    "quantized_matmul": _quantized(_MATMUL),
    "quantized_batch_matmul": _quantized(_BATCH_MATMUL),
    **{name: Row(indices, _product) for name, indices in _PRODUCTS.items()},
    **{name: Row(indices, _product, options=_WINDOW) for name, indices in _CONVOLUTIONS.items()},
    **{f"{name}_q": _quantized(_CONVOLUTIONS[name], _WINDOW) for name in _ALSO_QUANTIZED},
    **{
        f"pooling_{layout}_{kind}": _pooling(indices, kind)
        for layout, (indices, kinds) in _POOLINGS.items()
        for kind in kinds.split()
    },
}
