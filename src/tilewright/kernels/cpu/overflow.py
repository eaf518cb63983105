"""Summing again, in float64, the results that overflowed on their way.

Schedules differ in the order of their sums, and in whether they scale weights or sums. So one can
leave float32's range where another does not, and although the result fits. An inf or NaN never
turns finite again, so the sum of a thread's results shows whether any needs a second look. That
costs an add for each vector of y, and nothing in the loops over k.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import add

from xdsl.dialects.builtin import f32, f64, i1

from tilewright.builder import Builder, Index, Value
from tilewright.formats.panels import PANEL, STEP, run_length
from tilewright.kernels.cpu.activations import RowQuantizer
from tilewright.kernels.cpu.operands import Operands, Partition
from tilewright.kernels.cpu.reductions import reduced


@contextmanager
def recomputing_overflows(o: Operands, partition: Partition) -> Iterator[None]:
    """Around a schedule, whose `Operands.save` adds each result to the argument "checksum"."""
    b = o.b
    b.store(b.zeros(f32, PANEL), o.arguments["checksum"], [0])
    yield
    checksum = reduced(b, add, b.load(o.arguments["checksum"], [0], PANEL))
    with (
        b.when(_is_inf_or_nan(b, checksum)),
        b.outlined(f"{o.spec.name}.recompute", {**o.arguments, **partition._asdict()}) as given,
    ):
        _recompute(
            Operands(b, o.spec, given), Partition(*(given[name] for name in Partition._fields))
        )


def _recompute(o: Operands, partition: Partition) -> None:
    """Mostly on scalars, since masked vectors would add much to every kernel's compile time.

    A second sum would change nothing in a row whose x is not finite, or under an infinite bias that
    has come through.
    """
    b = o.b
    sums = b.stack_buffer(f64, PANEL).named("sums")

    def bias(column: Value) -> Value:
        return b.constant(0, f32) if o.bias is None else b.load(o.bias, [column])

    def overflowed(row: Value, column: Value) -> Value:
        y = o.read_sums(row, column)
        return _is_inf_or_nan(b, y) & b.compare("une", y, bias(column))

    with (
        b.loop("row", partition.top, partition.bottom) as row,
        b.when(_any(b, 0, o.k, lambda k: _is_inf_or_nan(b, _x(o, row, k))).equals(0)),
        b.loop("first", partition.left, partition.right, PANEL) as first,
    ):
        stop = b.min(first + PANEL, partition.right)
        with b.when(_any(b, first, stop, partial(overflowed, row))):
            b.store(_product(o, row, first), sums, [0])
            with b.loop("column", first, stop) as column, b.when(overflowed(row, column)):
                y = b.load(sums, [column - first]) + bias(column).cast("extf", f64)
                bits = y.cast("truncf", f32).cast("bitcast", o.sums.element)
                b.store(bits, o.sums, o.place(row, column))


def _product(o: Operands, row: Value, column: Value) -> Value:
    """Of a row of x and a panel, in float64, whose range no product or sum can leave."""
    b, run = o.b, run_length(o.spec.weights)
    quantizer = RowQuantizer(o, row) if o.spec.quantizes_x else None
    block = quantizer.block if quantizer else run  # of x, which holds the run
    x, w = b.stack_buffer(f32, block).named("x"), b.stack_buffer(f32, run, PANEL).named("w")
    zeros = b.zeros(f64, PANEL)

    def scale(sums: Value, scales: Value | None) -> Value:
        return sums if scales is None else sums * scales.cast("extf", f64)

    def add_product(within: Value, i: Value, sums: Value) -> list[Value]:
        factor = b.broadcast(b.load(x, [within + i]).cast("extf", f64), PANEL)
        return [sums + factor * b.load(w, [i, 0], PANEL).cast("extf", f64)]

    def add_run(k: Value, total: Value) -> list[Value]:
        within = k % block
        b.store(b.zeros(f32, block), x, [0])
        with b.loop("i", 0, b.min(o.k - (k - within), block)) as i:
            b.store(_x(o, row, k - within + i), x, [i])
        if quantizer:
            b.store(quantizer.values(b.load(x, [0], block)), x, [0])
        unscaled = o.weights.unscaled(column, k)
        with b.loop("step", 0, run, STEP) as step:
            b.store(unscaled(step), w, [step, 0])
        (sums,) = b.fold("i", (0, run, 1), [zeros], partial(add_product, within))
        return [total + scale(sums, o.weights.block_scales(column, k))]

    (total,) = b.fold("run", (0, o.k, run), [zeros], add_run)
    return scale(total, o.weights.row_scales(column))


def _x(o: Operands, row: Value, k: Value) -> Value:
    """As float32, before any quantizing."""
    return o.b.load(o.x, [row, k]).cast("extf", f32)


def _any(b: Builder, start: Index, stop: Index, holds: Callable[[Value], Value]) -> Value:
    no = b.constant(0, i1)
    return b.fold("i", (start, stop, 1), [no], lambda i, found: [found | holds(i)])[0]


def _is_inf_or_nan(b: Builder, number: Value) -> Value:
    return b.compare("une", number - number, 0)
