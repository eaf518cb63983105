"""What the integer schedule needs to know of a pair of formats, and the pairs of 8-bit integers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import f32, i32

from tilewright.builder import Builder, Index, Value
from tilewright.dialects.arith.arithmetic import IntegerOverflowAttr, Overflow
from tilewright.formats.panels import PANEL
from tilewright.formats.record import Expression
from tilewright.ir import types
from tilewright.kernels.cpu.operands import Operands
from tilewright.kernels.cpu.schedule import Schedule
from tilewright.kernels.cpu.weights import PanelReader
from tilewright.kernels.decoding import unpack_columns
from tilewright.transforms.cpu.dot_products import Integers, find_dot_product

Words = Callable[[int], Value]  # gives each word of a step of one row of x, in every lane
Pack = Callable[[Value, Value, Sequence[Value]], None]  # takes k, the buffer, and a place in it


@dataclass(frozen=True)
class Block:
    """Some rows and columns of y and some k, and the panels that hold those weights."""

    top: Value
    bottom: Value
    left: Value
    right: Value
    k_start: Value
    k_stop: Value
    panels: PanelReader
    origin: tuple[Index, Index] = (0, 0)  # the column and k at which the panels start
    staged_words: int = 0  # that they take, at the start of the workspace


class Products(ABC):
    """A step of a row of x is packed as `words` words of fields, then `extra_words` more."""

    extra_words = 0
    unit: float = 1  # of the totals
    factors: Sequence[Expression] = ()  # of the weights, which `finish` applies to each step

    def __init__(self, operands: Operands, schedule: Schedule, x: Integers, w: Integers) -> None:
        self.b, self.operands, self.schedule = operands.b, operands, schedule
        # The narrowest fields that the CPU can multiply. Whole words need no dot product.
        for bits in 8, 16, 32:
            self.x, self.w = replace(x, field_bits=bits), replace(w, field_bits=bits)
            if find_dot_product(schedule.dot_products, self.x, self.w) is not None:
                break

    @property
    @abstractmethod
    def depth(self) -> int:
        """The k in a step."""

    @property
    def words(self) -> int:
        return self.depth * self.x.field_bits // 32

    @property
    def record(self) -> int:
        return self.words + self.extra_words

    @abstractmethod
    def packer(self, row: Value) -> Pack:
        """Gives what writes a step of this row of x, with zeros past its end."""

    @abstractmethod
    def decode(self, panels: PanelReader, column: Value, k: Value, lanes: range) -> Sequence[Value]:
        """A step of weights as words of bytes."""

    @abstractmethod
    def start(self, x: Words, width: int) -> Value:
        """The i32 to which a step's products are added."""

    @abstractmethod
    def finish(self, total: Value, sums: Value, x: Words, factors: Sequence[Value]) -> Value:
        """The result so far, from the one before this step and what `multiply` gave."""

    def pack(
        self,
        top: Value,
        rows: Index,
        k: Value,
        steps: Value,
        packed: Value,
        place: Callable[[Value, Value], Sequence[Value]],
    ) -> None:
        """Some steps of some rows of x. `place` says where in `packed` a row's step goes."""
        with self.b.loop("i", 0, rows) as i:
            pack = self.packer(top + i)
            with self.b.loop("step", 0, steps) as step:
                pack(k + step * self.depth, packed, place(i, step))

    def save(self, totals: Value, row: Value, column: Value, k_end: Value) -> None:
        """Of one panel."""
        o = self.operands
        unit = None if self.unit == 1 else self.b.constant(self.unit, types.vector(f32, PANEL))
        o.save(totals, row, column, k_end, unit, o.weights.row_scales(column))

    def store_bytes(self, bytes: Value, packed: Value, at: Sequence[Value]) -> None:
        b = self.b
        b.store(
            b.concatenate(_wider_fields(b, [b.reinterpret(bytes, i32)], self.x)), packed, [*at, 0]
        )

    def weights(self, block: Block, column: Value, lanes: range, k: Value) -> list[Value]:
        """The words of a step, in the order of k that `store_bytes` gives x."""
        left, start = block.origin
        return _wider_fields(
            self.b, self.decode(block.panels, column - left, k - start, lanes), self.w
        )

    def factors_at(self, column: Value, k: Value, lanes: range) -> list[Value]:
        return [self.operands.weights.factor(term, column, k, lanes) for term in self.factors]

    def sums(self, x: Words, weights: Sequence[Value]) -> Value:
        """Of a whole step."""
        words = [x(word) for word in range(self.words)]
        return self.multiply(words, weights, self.start(x, *weights[0].shape))

    @property
    def has_matrix_product(self) -> bool:
        return find_dot_product(self.schedule.matrix_products, self.x, self.w) is not None

    def sums_of_rows(
        self, words: Value, xs: Sequence[Words], weights: Sequence[Value]
    ) -> list[Value]:
        """As `sums` for each of `xs`, whose fields are the rows of `words`, in one contract."""
        b, field = self.b, types.integer(self.x.field_bits)
        starts = b.stack([self.start(x, *weights[0].shape) for x in xs])
        x = _in_range(b, b.reinterpret(words, field), self.x)
        sums = b.matmul(x, _widened(b, weights, self.w), starts)
        return [b.extract(sums, row) for row in range(len(xs))]

    def multiply(self, x: Sequence[Value], weights: Sequence[Value], sums: Value) -> Value:
        """Of some words of each."""
        b = self.b
        return b.column_dots(_widened(b, x, self.x), _widened(b, weights, self.w), sums)


class ExactProducts(Products):
    """8-bit integers, summed in int32."""

    def __init__(self, operands: Operands, schedule: Schedule) -> None:
        formats = operands.spec.activations, operands.spec.weights
        x, w = (Integers(8, format.element.kind == "i", 8) for format in formats)
        super().__init__(operands, schedule, x, w)

    @property
    def depth(self) -> int:
        return 8 * 32 // self.x.field_bits  # eight words

    def packer(self, row: Value) -> Pack:
        def pack(k: Value, packed: Value, at: Sequence[Value]) -> None:
            values = self.b.read(self.operands.x, [row, k], 1, self.depth)
            self.store_bytes(self.b.extract(values, 0), packed, at)

        return pack

    def decode(self, panels: PanelReader, column: Value, k: Value, lanes: range) -> Sequence[Value]:
        return panels.words(column, k, self.depth, lanes)

    def start(self, x: Words, width: int) -> Value:
        return self.b.zeros(i32, width)

    def finish(self, total: Value, sums: Value, x: Words, factors: Sequence[Value]) -> Value:
        return total + sums


def _wider_fields(b: Builder, byte_words: Sequence[Value], integers: Integers) -> list[Value]:
    """Words of wider fields. Each byte stays in its field's place, so that none crosses lanes."""
    bits, wider = integers.field_bits, []
    shift = "arith.shrsi" if integers.is_signed else "arith.shrui"
    for above in range(0, bits, 8):
        for words in byte_words:
            fields = b.reinterpret(words, types.integer(bits)) << above
            wider.append(b.reinterpret(b.binary(shift, fields, bits - 8), i32))
    return wider


def _widened(b: Builder, words: Sequence[Value], integers: Integers) -> Value:
    return _in_range(
        b, unpack_columns(b, b.stack(words), types.integer(integers.field_bits)), integers
    )


def _in_range(b: Builder, fields: Value, integers: Integers) -> Value:
    """As i32, by way of the narrowest type, so that the IR states their range."""
    if integers.bits < integers.field_bits < 32:
        promise = IntegerOverflowAttr(
            [Overflow.NO_SIGNED_WRAP if integers.is_signed else Overflow.NO_UNSIGNED_WRAP]
        )
        narrow = types.with_element(fields.type, types.integer(integers.bits))
        fields = b.value("arith.trunci", [fields], narrow, overflowFlags=promise)
    return fields.cast("extsi" if integers.is_signed else "extui", i32)
