"""Adding functions to a user's module, under names that it does not use."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from xdsl.dialects.builtin import FunctionType, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Operation, Region

from tilewright.builder import Builder, Value
from tilewright.dialects.func import FuncOp
from tilewright.ir.symbols import symbols_used_by
from tilewright.ir.traversal import children, nested_ops

PRIVATE = StringAttr("private")


class Symbols:
    def __init__(self, module: Operation) -> None:
        self._module, self._counts = module, Counter[str]()
        names = (op.get_attr_or_prop("sym_name") for op in nested_ops(module))
        self._taken = {
            name.data.partition("_")[0] for name in names if isinstance(name, StringAttr)
        }

    def new(self, stem: str) -> str:
        """A kernel's other entries are its name, an underscore and more. Those are free too."""
        while True:
            name = f"{stem}{self._counts[stem]}"
            self._counts[stem] += 1
            if name not in self._taken:
                return name

    def declare(
        self,
        name: str,
        inputs: Sequence[Attribute],
        outputs: Sequence[Attribute],
        source: Operation,
        marks: Mapping[str, Attribute] = {},
    ) -> None:
        type = FunctionType.from_lists(inputs, outputs)
        function = FuncOp.create(
            properties={
                "sym_name": StringAttr(name),
                "function_type": type,
                "sym_visibility": PRIVATE,
            },
            attributes=dict(marks),
            regions=[Region()],
            location=source.location,
        )
        self._module.regions[0].block.add_op(function)


def call(
    b: Builder, name: str, arguments: Sequence[Value], results: Sequence[Attribute] = ()
) -> list[Value]:
    return b.results(b.op("func.call", arguments, results, {"callee": SymbolRefAttr(name)}))


def callee_of(op: Operation) -> str | None:
    callee = op.properties.get("callee") if op.name == "func.call" else None
    return callee.root_reference.data if isinstance(callee, SymbolRefAttr) else None


def keep_only(module: Operation, roots: Iterable[Operation]) -> None:
    """Remove the symbols that these neither are nor need."""
    pending = list(roots)
    kept = set(pending)
    for user in pending:
        for target in (each for op in nested_ops(user) for each in symbols_used_by(op)):
            while (outer := target.parent_op()) is not module and outer is not None:
                target = outer
            if target not in kept:
                kept.add(target)
                pending.append(target)
    for op in children(module):
        if op not in kept:
            op.detach()
