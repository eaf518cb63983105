"""How each value of a loop's body differs between consecutive iterations, which become lanes."""

from enum import Enum, auto

from xdsl.dialects.builtin import AnyFloat, IndexType, IntegerType
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tilewright.dialects.arith import constant_int
from tilewright.dialects.scf import ForOp
from tilewright.ir.layouts import has_unit_last_stride, memref_type, verified_layout
from tilewright.ir.traversal import nested_ops

_ACCESSES = ("memref.load", "memref.store")


class Form(Enum):
    """What an op becomes."""

    SCALAR = auto()  # itself, for the first lane, from which the others follow
    VECTOR = auto()  # the same op on vectors
    CONTIGUOUS = auto()  # a vector's load or store
    LOOP = auto()  # a loop that carries vectors
    BY_LANES = auto()  # itself, once for each lane


def is_number(type: Attribute) -> bool:
    return isinstance(type, IntegerType | IndexType | AnyFloat)


def is_elementwise(op: Operation) -> bool:
    """Whether it computes with numbers, and would with vectors of them."""
    are_numbers = all(map(is_number, (*op.operand_types, *op.result_types)))
    return are_numbers and op.name.startswith(("arith.", "math."))


def captured(op: Operation) -> list[SSAValue]:
    """The op's operands, and those of the ops in it."""
    return [value for each in (op, *nested_ops(op)) for value in each.operands]


class Lanes:
    """Of the loop whose counter is this argument of `body`."""

    def __init__(self, body: Block, counter: SSAValue, carried: tuple[SSAValue, ...] = ()) -> None:
        self.body, self.counter = body, counter
        # What each lane adds to the one before, or None if they are unrelated. Absent means 0.
        self.steps: dict[SSAValue, int | None] = {counter: 1, **dict.fromkeys(carried)}
        self.forms: dict[Operation, Form] = {}
        self._visit(body)

    @property
    def fit_vectors(self) -> bool:
        return all(is_number(value.type) for value in self.steps)

    @property
    def has_gathers(self) -> bool:
        return Form.BY_LANES in self.forms.values()

    def step(self, value: SSAValue) -> int | None:
        return self.steps.get(value, 0)

    def _visit(self, block: Block) -> None:
        for op in list(block.ops)[:-1]:
            self.forms[op] = form = self._form(op)
            if form is not Form.SCALAR:
                self.steps.update(dict.fromkeys(op.results))
            if form is Form.LOOP:
                self.steps.update(dict.fromkeys(op.regions[0].block.args[1:]))
                self._visit(op.regions[0].block)

    def _form(self, op: Operation) -> Form:
        steps = [*map(self.step, captured(op))]
        if all(step == 0 for step in steps):
            return Form.SCALAR
        if isinstance(op, ForOp) and steps[:3] == [0, 0, 0]:
            return Form.LOOP
        if op.name in _ACCESSES:
            is_packed = self._are_adjacent(*op.operands[_ACCESSES.index(op.name) :])
            return Form.CONTIGUOUS if is_packed else Form.BY_LANES
        if (step := self._linear_step(op)) is not None:
            self.steps[op.results[0]] = step
            return Form.SCALAR
        return Form.VECTOR if is_elementwise(op) else Form.BY_LANES

    def _are_adjacent(self, memref: SSAValue, *indices: SSAValue) -> bool:
        """Also along an axis after which all have size 1."""
        type = memref_type(memref)
        if not (has_unit_last_stride(type) and is_number(type.element_type)):
            return False
        pairs = zip(map(self.step, indices), verified_layout(type).strides, strict=True)
        return [pair for pair in pairs if pair[0] != 0] == [(1, 1)]

    def _linear_step(self, op: Operation) -> int | None:
        if op.result_types != (IndexType(),) or len(op.operands) != 2:
            return None
        first, second = map(self.step, op.operands)
        if first is None or second is None:
            return None
        if op.name in ("arith.addi", "arith.subi"):
            return first + second if op.name == "arith.addi" else first - second
        factors = [n for n in map(constant_int, op.operands) if n is not None]
        step = (first + second) * factors[0] if op.name == "arith.muli" and factors else None
        return step if step is not None and abs(step) < 2**32 else None

    def cost(self, block: Block, lanes: int) -> float:
        """Of a block's own ops for each of this many lanes, roughly in instructions."""
        total = 1  # for the loop
        for op in block.ops:
            form = self.forms.get(op, Form.SCALAR)
            if form is Form.BY_LANES and lanes > 1:
                total += 2 * lanes * (1 + sum(self.step(each) is None for each in op.operands))
            elif form is not Form.SCALAR:
                total += 1
        return total / lanes
