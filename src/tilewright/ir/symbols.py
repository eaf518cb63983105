"""Finding a symbol in constant time. xDSL searches the whole module for each use."""

from collections.abc import Iterator
from weakref import WeakValueDictionary

from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.ir import Operation
from xdsl.traits import SymbolTable

from tilewright.ir.traversal import children

# By the identity of their table and their name. An entry may be stale, so it is checked when used.
_symbols: WeakValueDictionary[tuple[int, str], Operation] = WeakValueDictionary()


def symbol_named(symbol: SymbolRefAttr, user: Operation) -> Operation | None:
    """The op that `@name` or `@outer::@name` means in the nearest module around `user`."""
    table = user.parent_op()
    while table is not None and not _is_table(table):
        table = table.parent_op()
    for name in (symbol.root_reference, *symbol.nested_references):
        table = symbol_in(table, name)
    return table


def symbols_used_by(op: Operation) -> Iterator[Operation]:
    for reference in op.properties.values():
        if isinstance(reference, SymbolRefAttr) and (target := symbol_named(reference, op)):
            yield target


def symbol_in(table: Operation | None, name: StringAttr) -> Operation | None:
    """The op of this name directly inside a module."""
    if table is None or not _is_table(table):
        return None

    def known() -> Operation | None:
        op = _symbols.get((id(table), name.data))
        is_current = op and op.parent_op() is table and op.get_attr_or_prop("sym_name") == name
        return op if is_current else None

    if known() is None:
        for op in children(table):
            if isinstance(each := op.get_attr_or_prop("sym_name"), StringAttr):
                _symbols[id(table), each.data] = op
    return known()


def _is_table(op: Operation) -> bool:
    return op.has_trait(SymbolTable, value_if_unregistered=False)
