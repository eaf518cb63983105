"""A scalar function on strided arrays: the norms, rotations and gates between GEMVs."""

from operator import add

from xdsl.dialects.builtin import ModuleOp, f32
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Value
from tilewright.formats.panels import PANEL
from tilewright.kernels.arguments import argument_types
from tilewright.kernels.cpu.reductions import reduced
from tilewright.kernels.epilogue import body_of, vectorized
from tilewright.runtime.token_kernels import Elementwise


def build_elementwise(spec: Elementwise) -> ModuleOp:
    module = ModuleOp([])
    b = Builder(InsertPoint.at_end(module.body.block))
    with b.function(spec.name, argument_types(spec.arguments())) as given:
        shape = planes, rows, columns = given["planes"], given["rows"], given["columns"]

        def view(name: str, step: int) -> Value:
            strides = given[f"{name}_plane"], given[f"{name}_row"], step
            return b.view(given[name], shape, strides=strides)

        y = view("y", 1)
        inputs = [(view(f"x{i}", each.step), each.step) for i, each in enumerate(spec.inputs)]
        with b.loops([planes, rows]) as row:

            def results(column: Value) -> Value:
                operands = [_read(b, *each, row, column, columns) for each in inputs]
                return vectorized(b, body_of(spec.function), [x.to_float(f32) for x in operands])

            if spec.sums_rows:  # the function keeps zeros, which are what lies past the edge
                (sums,) = b.fold(
                    "column",
                    (0, columns, PANEL),
                    [b.zeros(f32, PANEL)],
                    lambda column, sums: [sums + results(column)],
                )
                b.store(reduced(b, add, sums).to_float(y.element), y, [*row, 0])
            else:
                with b.loop("column", 0, columns, PANEL) as column:
                    tile = b.reshape(results(column).to_float(y.element), 1, 1, PANEL)
                    b.write(tile, y, [*row, column])
    return module


def _read(
    b: Builder, source: Value, step: int, row: list[Value], column: Value, columns: Value
) -> Value:
    if step == 1:
        return b.reshape(b.read(source, [*row, column], 1, 1, PANEL), PANEL)
    if step == 0:
        return b.broadcast(b.load(source, [*row, 0]), PANEL)
    places = (b.min(column + lane, columns - 1) for lane in range(PANEL))
    return b.from_elements([b.load(source, [*row, place]) for place in places])
