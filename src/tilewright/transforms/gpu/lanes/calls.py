"""Uniformity across calls: a function starts with what its callers agree on."""

from graphlib import CycleError, TopologicalSorter

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Operation

from tilewright.dialects import func, gpu
from tilewright.ir.symbols import symbols_used_by
from tilewright.ir.traversal import nested_ops
from tilewright.ir.types import INDEX
from tilewright.transforms.gpu.lanes.uniformity import Entry, Lanes, Uniformity


class CallGraphUniformity:
    """A function that nothing calls is for a whole wave to call, on the same tiles of memory."""

    def __init__(self, root: Operation, wave_size: int) -> None:
        self._wave_size, self._known = wave_size, dict[Operation, Uniformity]()
        self.functions = [op for op in nested_ops(root) if isinstance(op, gpu.FuncOp | func.FuncOp)]
        self._users: dict[Operation, list[tuple[Operation, Operation]]] = {}
        for function in self.functions:
            for op in nested_ops(function):
                for callee in symbols_used_by(op):
                    self._users.setdefault(callee, []).append((function, op))

    def of(self, function: Operation) -> Uniformity:
        if function not in self._known:
            callers = {each: self._callers(each) for each in self._reaching(function)}
            try:
                order = list(TopologicalSorter(callers).static_order())
            except CycleError:
                order = [function]
            for each in (each for each in order if each not in self._known):
                self._known[each] = Uniformity(each, self._wave_size, self._entry(each))
        return self._known[function]

    def entries(self, function: Operation) -> list[Operation]:
        """Those that lead to it, and that nothing calls."""
        return [each for each in self._reaching(function) if each not in self._users]

    def _callers(self, function: Operation) -> list[Operation]:
        return [caller for caller, _ in self._users.get(function, ())]

    def _reaching(self, function: Operation) -> list[Operation]:
        found, seen = [function], {function}
        for each in found:
            found += [caller for caller in dict.fromkeys(self._callers(each)) if caller not in seen]
            seen.update(self._callers(each))
        return found

    def _entry(self, function: Operation) -> Entry | None:
        """None for a kernel."""
        if isinstance(function, gpu.FuncOp) and function.kernel:
            return None
        arguments = function.regions[0].blocks[0].arg_types
        if function not in self._users:
            agreed = (type == INDEX or isinstance(type, MemRefType) for type in arguments)
            return Entry(Lanes.AGREE, [Lanes.AGREE if x else Lanes.MAY_DIFFER for x in agreed])
        calls = [(self._known.get(caller), op) for caller, op in self._users[function]]
        known = [(each, op) for each, op in calls if each and isinstance(op, func.CallOp)]
        if len(known) < len(calls):
            return Entry(Lanes.MAY_DIFFER, [])
        return Entry(
            max(each.reaching(op) for each, op in known),
            [max(each.of([op.operands[i]]) for each, op in known) for i in range(len(arguments))],
        )
