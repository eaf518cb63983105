"""The functions that join a CPU program to its kernels, to the pool of threads, and to Python.

Each is a declaration in the IR, with an attribute that says what to write in its place.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from xdsl.dialects.builtin import MemRefType, VectorType
from xdsl.ir import Attribute

from tilewright.codegen import functions, memory
from tilewright.codegen.convention import Field, assemble, fields_of, passed_type, returned_number
from tilewright.codegen.views import advance, as_view
from tilewright.codegen.writer import Backend, Definer, Part, Writer, i64
from tilewright.ir.types import INDEX
from tilewright.runtime.programs.host import ENTRY, FAIL, KERNELS, SPREAD
from tilewright.runtime.signature import ROW_CLASSES
from tilewright.transforms.steps import marks

_IN_A_SCOPE = "ptr %frame, ptr %workspace, i64 %thread, i64 %threads"
IMPORTS = f"""
@{KERNELS} = external global ptr
declare void @{SPREAD}(ptr, ptr, i64, i64) nounwind
declare void @{FAIL}(i64) noreturn nounwind
"""


def with_steps(backend: Backend, *, is_hosted: bool) -> Backend:
    """Hosted code runs in Python's process, and needs `IMPORTS`. Other code is for a linker."""
    usual = backend.definitions.get("func.func", functions.define)
    definers: dict[str, Definer] = {
        marks.KERNEL: partial(_kernel, is_hosted),
        marks.SPREAD: _spread,
        marks.ENTRY: _entry,
    }

    def define(w: Writer, op: Any) -> str:
        return next((definers[key] for key in op.attributes if key in definers), usual)(w, op)

    definitions = {**backend.definitions, "func.func": define}
    return replace(backend, definitions=definitions, fail=_fail if is_hosted else None)


def result_words(field: Field) -> int:
    """What a field of a result takes of the entry's frame."""
    return -(-memory.most_bytes(field.type) // 8) if isinstance(field.type, VectorType) else 1


def _fail(w: Writer, number: int) -> None:
    w.invoke("void", f"@{FAIL}", [i64(number)])


def _parameters(w: Writer, type: Attribute) -> list[Part]:
    return [Part(passed_type(field.type)[0], w.fresh("%a")) for field in fields_of(type)]


def _definition(w: Writer, name: str, parameters: object, linkage: str = "internal ") -> str:
    w.do("ret void")
    return f"define {linkage}void {name}({parameters}) nounwind {{\n{w.text()}\n}}\n"


def _listed(parts: Sequence[Part]) -> str:
    return ", ".join(map(str, parts))


def _kernel(is_hosted: bool, w: Writer, op: Any) -> str:
    """A kernel takes a bare pointer for each memref. Its last five arguments begin with M."""
    parameters, arguments = list[Part](), list[Part]()
    for type in op.function_type.inputs:
        parameters += (own := _parameters(w, type))
        if isinstance(type, MemRefType):
            view = as_view(assemble(w, type, [[each] for each in own]))
            own = [advance(w, view.pointer, type.element_type, view.offset)]
        arguments += own
    if is_hosted:
        slot = i64(op.attributes[marks.NUMBER].value.data * len(ROW_CLASSES))
        for rows in ROW_CLASSES[1:]:
            is_past = w.convert("zext", w.compare("sge", arguments[-5], i64(rows.start)), "i64")
            slot = w.compute("i64", f"add {slot}, {is_past.text}")
        place = advance(w, Part("ptr", f"@{KERNELS}"), INDEX, slot)
        callee = w.compute("ptr", f"load ptr, {place}").text
    else:
        name, types = op.attributes[marks.KERNEL].data, ", ".join(a.type for a in arguments)
        callee = w.symbols.library(name, "void", types, op)
    w.invoke("void", callee, arguments)
    return _definition(w, w.symbols[op.sym_name.data], _listed(parameters))


def _word(w: Writer, frame: Part, index: int) -> Part:
    return advance(w, frame, INDEX, i64(index))


def _from_frame(w: Writer, types: Sequence[Attribute]) -> list[str]:
    """Each field has a word, whose first bytes it fills."""
    arguments = []
    for index, field in enumerate(field for type in types for field in fields_of(type)):
        type, attribute = passed_type(field.type)
        value = w.compute(type, f"load {type}, {_word(w, Part('ptr', '%frame'), index)}")
        arguments.append(f"{type} {attribute} {value.text}")
    return arguments


def _in_default_float_mode(
    w: Writer, result: str, callee: str, arguments: Sequence[object]
) -> Part:
    switch = w.backend.switch_float_mode
    switch_back = switch(w) if switch else lambda: None
    returned = w.invoke(result, callee, arguments)
    switch_back()
    return returned


def _spread(w: Writer, op: Any) -> str:
    """Takes a task's own arguments, and then how many threads and tasks it could use."""
    task, own = w.symbols[op.attributes[marks.SPREAD].data], op.function_type.inputs.data[:-2]
    unpacking, thunk = Writer(w.backend, w.symbols), f"{task}.unpack"
    _in_default_float_mode(
        unpacking, "void", task, [*_from_frame(unpacking, own), *_IN_A_SCOPE.split(", ")[1:]]
    )
    *parameters, threads, pieces = (p for t in op.function_type.inputs for p in _parameters(w, t))
    frame = w.scratch(8 * len(parameters))
    for index, parameter in enumerate(parameters):
        w.do(f"store {parameter}, {_word(w, frame, index)}")
    w.invoke("void", f"@{SPREAD}", [f"ptr {thunk}", frame, threads, pieces])
    packing = _definition(w, w.symbols[op.sym_name.data], _listed([*parameters, threads, pieces]))
    return packing + _definition(unpacking, thunk, _IN_A_SCOPE)


def _entry(w: Writer, op: Any) -> str:
    """In its frame, the fields of the results follow those of the arguments."""
    frame, results = Part("ptr", "%frame"), op.function_type.outputs.data
    arguments: list[object] = [*_from_frame(w, op.function_type.inputs.data)]
    callee, index = w.symbols[op.attributes[marks.ENTRY].data], len(arguments)
    if (number := returned_number(results)) is not None:
        returned = _in_default_float_mode(w, passed_type(number)[0], callee, arguments)
        w.do(f"store {returned}, {_word(w, frame, index)}")
    else:
        for field in (field for type in results for field in fields_of(type)):
            arguments.append(_word(w, frame, index))
            index += result_words(field)
        _in_default_float_mode(w, "void", callee, arguments)
    return _definition(w, f"@{ENTRY}", _IN_A_SCOPE, "")
