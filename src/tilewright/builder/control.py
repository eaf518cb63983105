"""Functions, loops and branches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from operator import and_

from xdsl.dialects.builtin import FunctionType, StringAttr, SymbolRefAttr, UnitAttr
from xdsl.ir import Attribute, Block, Operation, Region
from xdsl.rewriter import InsertPoint

from tilewright.builder.values import CoreBuilder, Index, Value
from tilewright.ir.types import INDEX


class ControlBuilder(CoreBuilder):
    @contextmanager
    def function(
        self, name: str, arguments: Mapping[str, Attribute], **properties: Attribute
    ) -> Iterator[dict[str, Value]]:
        """A function with no results. Gives its arguments by name."""
        body = Block(arg_types=arguments.values())
        type = FunctionType.from_lists(body.arg_types, [])
        properties |= {"sym_name": StringAttr(name), "function_type": type}
        self.op("func.func", properties=properties, regions=[Region(body)])
        with self.at(InsertPoint.at_end(body)):
            yield {
                name: self.wrap(argument).named(name)
                for name, argument in zip(arguments, body.args, strict=True)
            }
            self.op("func.return")

    @contextmanager
    def outlined(self, name: str, values: Mapping[str, Value]) -> Iterator[dict[str, Value]]:
        """Call a private function, never inlined, that is written here. It sees only `values`."""
        self.op("func.call", list(values.values()), properties={"callee": SymbolRefAttr(name)})
        caller, types = self.entry_block().parent_op(), {n: v.type for n, v in values.items()}
        assert caller is not None
        properties = {"sym_visibility": StringAttr("private"), "no_inline": UnitAttr()}
        with self.at(InsertPoint.after(caller)), self.function(name, types, **properties) as given:
            yield given

    @contextmanager
    def loop(self, name: str, start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
        _, body = self._for(name, (start, stop, step), [])
        with self.at(InsertPoint.at_end(body)):
            yield self.wrap(body.args[0])
            self.op("scf.yield")

    @contextmanager
    def loops(self, sizes: Sequence[Index]) -> Iterator[list[Value]]:
        """Over every position in a box, in row-major order."""
        with ExitStack() as nest:
            yield [nest.enter_context(self.loop("i", 0, size)) for size in sizes]

    @contextmanager
    def when(self, *conditions: Value) -> Iterator[None]:
        """What is written inside runs only if all of them hold."""
        if not conditions:
            yield
            return
        body = Block()
        self.op("scf.if", [reduce(and_, conditions)], regions=[Region(body), Region()])
        with self.at(InsertPoint.at_end(body)):
            yield
            self.op("scf.yield")

    def fold(
        self,
        name: str,
        bounds: tuple[Index, Index, Index],
        initial: Sequence[Value],
        step: Callable[..., Sequence[Value]],
        *,
        unroll: bool = False,
    ) -> list[Value]:
        """A loop that carries values: `step(index, *carried)` gives the next ones.

        `unroll` asks LLVM to write out all of its iterations, whose number must be constant.
        """
        op, body = self._for(name, bounds, initial)
        if unroll:
            op.attributes["unroll"] = UnitAttr()
        with self.at(InsertPoint.at_end(body)):
            self.op("scf.yield", step(*map(self.wrap, body.args)))
        return self.results(op)

    def branch(
        self, condition: Value, then: Callable[[], None], otherwise: Callable[[], None]
    ) -> None:
        self._if(condition, [], (then, otherwise))

    def choose(
        self,
        condition: Value,
        type: Attribute,
        then: Callable[[], Value],
        otherwise: Callable[[], Value],
    ) -> Value:
        """Like `select`, but only the chosen side runs."""
        return self.wrap(self._if(condition, [type], (then, otherwise)).results[0])

    def _for(
        self, name: str, bounds: Sequence[Index], initial: Sequence[Value]
    ) -> tuple[Operation, Block]:
        carried = [value.type for value in initial]
        body = Block(arg_types=[INDEX, *carried])
        body.args[0].name_hint = name
        operands = [*map(self.operand, bounds), *initial]
        return self.op("scf.for", operands, carried, regions=[Region(body)]), body

    def _if(
        self,
        condition: Value,
        results: Sequence[Attribute],
        sides: Sequence[Callable[[], Value | None]],
    ) -> Operation:
        op = self.op("scf.if", [condition], results, regions=[Region(Block()) for _ in sides])
        for region, side in zip(op.regions, sides, strict=True):
            with self.at(InsertPoint.at_end(region.block)):
                value = side()
                self.op("scf.yield", [] if value is None else [value])
        return op
