"""Finding a symbol in constant time. xDSL searches the whole module for each use."""

from weakref import WeakValueDictionary

from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.ir import Operation
from xdsl.traits import SymbolTable

from tilewright.dialects.traversal import children

# By the identity of their table and their name. An entry may be stale, so it is checked when used.
_symbols: WeakValueDictionary[tuple[int, str], Operation] = WeakValueDictionary()


def symbol_named(symbol: SymbolRefAttr, user: Operation) -> Operation | None:
    """The op of this name in the nearest module around `user`."""
    name, table = symbol.root_reference, user.parent_op()
    while table is not None and not table.has_trait(SymbolTable, value_if_unregistered=False):
        table = table.parent_op()

    def known() -> Operation | None:
        op = _symbols.get((id(table), name.data))
        return op if op and op.parent_op() is table and op.properties["sym_name"] == name else None

    if table is not None and known() is None:
        for op in children(table):
            if isinstance(each := op.properties.get("sym_name"), StringAttr):
                _symbols[id(table), each.data] = op
    return known()
