"""Functions and calls."""

from collections.abc import Sequence
from typing import cast

from xdsl.ir import Attribute, BuiltinAttribute, Operation, SSAValue

from tilewright.codegen import convention
from tilewright.codegen.control import write_region
from tilewright.codegen.convention import Field, fields_of, passed_type, returned_number
from tilewright.codegen.symbols import Symbols, Unsupported, is_internal
from tilewright.codegen.writer import Handler, Part, Parts, Writer, pointer_type
from tilewright.dialects.func import CallIndirectOp, CallOp, ConstantOp, FuncOp

_AGGREGATES = ("gpu.mma_matrix", "llvm.struct")  # by name, so that a host kernel loads no `gpu`

# "no-builtins" keeps copy loops from becoming calls, so that a kernel needs no library.
_ATTRIBUTES = 'nounwind "no-builtins"'
# With these, endless recursion and a null pointer end in a crash and not in an endless loop.
_USERS_ATTRIBUTES = f'{_ATTRIBUTES} null_pointer_is_valid "disable-tail-calls"="true"'


def default_attributes(w: Writer) -> str:
    return _ATTRIBUTES if w.backend.is_kernel else _USERS_ATTRIBUTES


def _return_type(results: Sequence[Attribute]) -> str:
    number = returned_number(results)
    return "void" if number is None else " ".join(reversed(passed_type(number))).strip()


def _spelt(field: Field, text: str = "") -> str:
    return " ".join(filter(None, (*passed_type(field.type), text)))


def _written_fields(results: Sequence[Attribute]) -> list[list[Field]]:
    return [] if returned_number(results) is not None else [fields_of(type) for type in results]


def _check_passable(w: Writer, op: Operation, types: Sequence[Attribute]) -> None:
    """A dialect's own type can cross a call only if it is a handle of one LLVM value."""
    for type in types:
        is_own = not isinstance(type, BuiltinAttribute)
        if type.name in _AGGREGATES or (is_own and len(w.part_types(type)) != 1):
            raise Unsupported(op, f"a {type} cannot be passed to a function or returned")


def _declare(symbols: Symbols, op: FuncOp) -> str:
    inputs, results = op.function_type.inputs.data, op.function_type.outputs.data
    parameters = [_spelt(field) for type in inputs for field in fields_of(type)]
    parameters += ["ptr" for fields in _written_fields(results) for _ in fields]
    return f"declare {_return_type(results)} {symbols[op.sym_name.data]}({', '.join(parameters)})\n"


def receive(w: Writer, argument: SSAValue, space: int = 0, promises: str = "") -> list[str]:
    """Bind an argument, and give its parameters. `space` and `promises` are of its pointer."""
    _check_passable(w, cast(Operation, argument.owner.parent_op()), [argument.type])
    hint = argument.name_hint if (argument.name_hint or "").isascii() else None
    fields, parameters = [], []
    for field in _passed_fields(w, argument.type):
        part = Part(passed_type(field.type)[0], w.fresh(f"%{hint or 'arg'}{field.suffix}."))
        if part.type == "ptr":
            parameters.append(f"{pointer_type(space)} {promises}{part.text}")
            part = w.in_space(Part(pointer_type(space), part.text))
        else:
            parameters.append(_spelt(field, part.text))
        fields.append(convention.from_argument(w, field, part))
    w.parts[argument] = convention.assemble(w, argument.type, fields)
    return parameters


def define(w: Writer, op: FuncOp, attributes: str = "") -> str:
    if op.is_declaration:
        return _declare(w.symbols, op)
    results = op.function_type.outputs.data
    _check_passable(w, op, results)
    parameters = [each for argument in op.body.blocks[0].args for each in receive(w, argument)]
    outputs = [
        [(field, Part("ptr", w.fresh("%result."))) for field in fields]
        for fields in _written_fields(results)
    ]
    parameters += [str(address) for output in outputs for _, address in output]

    switch = w.backend.switch_float_mode if w.backend.is_kernel and not is_internal(op) else None
    switch_back = switch(w) if switch else lambda: None

    def leave(parts: Parts) -> None:
        switch_back()
        if results and not outputs:
            w.do(f"ret {convention.to_argument(w, fields_of(results[0])[0], parts)}")
            return
        for type, output in zip(results, outputs, strict=True):
            count = len(w.part_types(type))
            for field, address in output:
                convention.write(w, field, parts[:count][field.parts], address)
            parts = parts[count:]
        w.do("ret void")

    write_region(w, op.body, leave)
    signature = f"{_return_type(results)} {w.symbols[op.sym_name.data]}({', '.join(parameters)})"
    attributes = attributes or default_attributes(w)
    attributes += " noinline" * (op.no_inline is not None)
    return f"define {'internal ' * is_internal(op)}{signature} {attributes} {{\n{w.text()}\n}}\n"


def _call(w: Writer, op: Operation, callee: str, values: Sequence[SSAValue]) -> Sequence[Parts]:
    results = op.result_types
    _check_passable(w, op, [*op.operand_types, *results])
    arguments = [
        _spelt(field, convention.to_argument(w, field, w.parts[value][field.parts]).text)
        for value in values
        for field in _passed_fields(w, value.type)
    ]
    outputs = [[(f, convention.reserve(w, f)) for f in each] for each in _written_fields(results)]
    arguments += [str(address) for output in outputs for _, address in output]
    returned = w.invoke(_return_type(results), callee, arguments)
    if results and not outputs:
        part = Part(passed_type(results[0])[0], returned.text)
        return [convention.from_argument(w, fields_of(results[0])[0], part)]
    return [
        convention.assemble(w, type, [convention.read(w, *each) for each in output])
        for type, output in zip(results, outputs, strict=True)
    ]


def _passed_fields(w: Writer, type: Attribute) -> Sequence[Field]:
    """Kernels pass a memref as a bare pointer."""
    return fields_of(type)[: 1 if w.backend.is_kernel else None]


def _direct_call(w: Writer, op: CallOp) -> Sequence[Parts]:
    return _call(w, op, w.symbols[op.callee.root_reference.data], op.arguments)


def _indirect_call(w: Writer, op: CallIndirectOp) -> Sequence[Parts]:
    return _call(w, op, w.one(op.callee).text, op.arguments)


def _address(w: Writer, op: ConstantOp) -> Sequence[Parts]:
    return [[Part("ptr", w.symbols[op.value.root_reference.data])]]


HANDLERS: dict[str, Handler] = {
    "func.call": _direct_call,
    "func.call_indirect": _indirect_call,
    "func.constant": _address,
}
