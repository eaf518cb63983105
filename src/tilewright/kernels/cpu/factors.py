"""The form in which the GEMM holds its packed factors: float32, or pairs of bf16 in its place."""

from xdsl.dialects.builtin import bf16, f32, i32

from tilewright.builder import Builder, Value
from tilewright.formats.dtypes import BF16, DType, float_info
from tilewright.formats.record import Format, Plane
from tilewright.kernels.cpu.schedule import Schedule
from tilewright.kernels.decoding import scaled, unpack_columns
from tilewright.runtime.signature import Linear


class Floats:
    per_word = 1  # consecutive k
    lift = 1.0  # by which the sums come out too large
    scales_rows_first = True  # or else a row factor applies to the sums

    def __init__(self, b: Builder) -> None:
        self.b = b

    def x_words(self, row: Value) -> Value:
        """From [1, k] of float32."""
        return row

    def w_words(self, step: Value, scales: Value | None) -> Value:
        """From [k, n] of float32, and a scale for each column."""
        return scaled(self.b, step, scales)

    def multiply(self, x: Value, w: Value, sums: Value) -> Value:
        return self.b.matmul(x, w, sums)


class Bf16Pairs(Floats):
    """The dot products flush subnormals. Lifting both factors leaves none that float32 would keep.

    A sum that overflows for that is summed again, like any other.
    """

    _X_LIFT, _W_LIFT = 2.0**7, 2.0**17  # the least bf16 is 2^-133, and the least MX value 2^-143
    per_word, lift, scales_rows_first = 2, _X_LIFT * _W_LIFT, False

    def x_words(self, row: Value) -> Value:
        b = self.b
        bits = (b.extract(row, 0) * self._X_LIFT).cast("bitcast", i32)
        even, odd = (b.shuffle(bits, bits, range(first, row.shape[1], 2)) for first in (0, 1))
        return b.stack([_pair(even, odd)])

    def w_words(self, step: Value, scales: Value | None) -> Value:
        b = self.b
        lifted = step * self._W_LIFT if scales is None else scaled(b, step, scales * self._W_LIFT)
        rows = [b.extract(lifted, k).cast("bitcast", i32) for k in range(step.shape[0])]
        return b.stack(list(map(_pair, rows[::2], rows[1::2])))

    def multiply(self, x: Value, w: Value, sums: Value) -> Value:
        b = self.b
        xs = b.reinterpret(x.cast("bitcast", i32), bf16)
        ws = unpack_columns(b, w.cast("bitcast", i32), bf16)
        return b.matmul(xs.cast("extf", f32), ws.cast("extf", f32), sums)


def factors_for(b: Builder, spec: Linear, schedule: Schedule) -> Floats:
    is_exact = spec.activations.element == BF16 and _fits_bf16(spec.weights)
    return Bf16Pairs(b) if is_exact and schedule.bf16_dot_product else Floats(b)


def _pair(even: Value, odd: Value) -> Value:
    """Of float32 that are exact in bf16."""
    return (even >> 16 | odd & 0xFFFF0000).cast("bitcast", f32)


def _fits_bf16(format: Format) -> bool:
    """Whether the weights, but for their row factor, have no more significant bits."""
    planes = format.planes["elements"], *format.block_planes
    # A factor of one significant bit adds none.
    bits = sum(count for plane in planes if (count := _significant_bits(plane.type)) > 1)
    return isinstance(format.unscaled, Plane) and bits <= _significant_bits(BF16)


def _significant_bits(type: DType) -> int:
    return 8 if type.kind in "iu" else int(float_info(type).nmant) + 1
