"""Describing a user's functions to the program that links them: a C header and a JSON manifest."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from xdsl.dialects.builtin import (
    FunctionType,
    MemRefType,
    ModuleOp,
    UnrankedMemRefType,
    VectorType,
    f32,
    f64,
)
from xdsl.ir import Attribute

from tilewright.codegen.convention import Field, fields_of, is_signed, returned_number
from tilewright.codegen.symbols import is_internal, symbol_name
from tilewright.codegen.writer import MAX_RANK, scalar_of, stored_bytes
from tilewright.dialects.func import FuncOp
from tilewright.errors import Error
from tilewright.ir.diagnostics import IRError
from tilewright.ir.traversal import nested_ops
from tilewright.targets import launch_header
from tilewright.targets.c_interface import MANIFEST_VERSION, declaration, is_c_name, manifest_fields
from tilewright.targets.compilation import Compilation
from tilewright.targets.target import Target
from tilewright.transforms.steps import marks

_UNRANKED = f"""\
#ifndef TILEWRIGHT_UNRANKED
#define TILEWRIGHT_UNRANKED
typedef struct {{
    int64_t rank;
    void *data;
    int64_t offset, sizes[{MAX_RANK}], strides[{MAX_RANK}];
}} tilewright_unranked;
#endif

"""


@dataclass(frozen=True)
class _Parameter:
    name: str
    kind: str  # "argument", or "result" for an address that is written
    c_type: str
    type: str  # of the value that it is a field of


def _number(type: Attribute) -> str:
    if type in (f32, f64):
        return "float" if type == f32 else "double"
    return f"{'' if is_signed(type) else 'u'}int{8 * stored_bytes(type)}_t"


def _c_type(field: Field, *, is_result: bool) -> str:
    type = field.type
    if isinstance(type, UnrankedMemRefType | VectorType):
        pointee = (
            _number(scalar_of(type)) if isinstance(type, VectorType) else "tilewright_unranked"
        )
        return f"{pointee} *" if is_result else f"const {pointee} *"
    if isinstance(type, MemRefType | FunctionType):
        pointee = _number(scalar_of(type)) if isinstance(type, MemRefType) else "void"
        return f"{pointee} *{'*' * is_result}"
    return _number(type) + " *" * is_result


def _signature(function: FunctionType) -> tuple[str, list[_Parameter]]:
    inputs, results = function.inputs.data, function.outputs.data
    number = returned_number(results)
    groups = ("argument", "arg", inputs), ("result", "result", results if number is None else ())
    return "void" if number is None else _number(number), [
        _Parameter(f"{name}{i}{f.suffix}", kind, _c_type(f, is_result=kind == "result"), str(type))
        for kind, name, types in groups
        for i, type in enumerate(types)
        for f in fields_of(type)
    ]


def _linked_functions(module: ModuleOp) -> list[FuncOp]:
    functions = (op for op in module.ops if isinstance(op, FuncOp) and not is_internal(op))
    return [op for op in functions if marks.KERNEL not in op.attributes]


def _kernels(module: ModuleOp) -> list[dict[str, Any]]:
    """A size of a launch that the IR leaves open is null."""
    from tilewright.codegen.gpu.threads import known_sizes
    from tilewright.dialects import gpu

    return [
        {
            "entry": symbol_name(op),
            "arguments": list(map(asdict, _signature(op.function_type)[1])),
            **{level: known_sizes(op, level) for level in ("grid", "block")},
        }
        for op in nested_ops(module)
        if isinstance(op, gpu.FuncOp)
    ]


def _declaration(op: FuncOp, target: Target) -> str:
    returned, parameters = _signature(op.function_type)
    listed = ", ".join(f"{p.c_type} {p.name}".replace("* ", "*") for p in parameters) or "void"
    note = "Yours to define: " * op.is_declaration + str(op.function_type)
    note = note.replace("*/", "* /").replace("/*", "/ *")  # a memory space may be a string
    function = declaration(op.sym_name.data, lambda name: f"{returned} {name}({listed})", target)
    return f"/* {note} */\n{function}\n"


def header(lowered: Compilation) -> str:
    """Leaves out the functions whose names C cannot spell."""
    target = lowered.target
    if not target.is_gpu:
        functions = [op for op in _linked_functions(lowered.module) if is_c_name(op.sym_name.data)]
        body = "".join(_declaration(op, target) for op in functions)
    elif lowered.plans:
        body = launch_header.declarations(_manifest_fields(lowered), lowered)
    else:
        raise Error(f"C cannot call {target.name} kernels: emit the manifest to launch them")
    guard = f"TILEWRIGHT_{zlib.crc32(body.encode()):08X}_H"
    return f"""\
/* Compiled by Tilewright for {target.description}. */
#ifndef {guard}
#define {guard}

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{_UNRANKED * ("tilewright_unranked" in body)}{body}#ifdef __cplusplus
}}
#endif

#endif
"""


def manifest(lowered: Compilation) -> str:
    return json.dumps(_manifest_fields(lowered), indent=2) + "\n"


def _manifest_fields(lowered: Compilation) -> dict[str, Any]:
    def described(op: FuncOp) -> dict[str, object]:
        returned, parameters = _signature(op.function_type)
        arguments = list(map(asdict, parameters))
        return {"entry": op.sym_name.data, "returns": returned, "arguments": arguments}

    target, functions = lowered.target, _linked_functions(lowered.module)
    fields: dict[str, Any] = {
        "version": MANIFEST_VERSION,
        "target": target.name,
        "triple": target.machine.triple,
        "cpu": target.machine.cpu,
        "functions": [described(op) for op in functions if not op.is_declaration],
        "imports": [described(op) for op in functions if op.is_declaration],
    }
    if target.is_gpu:
        fields["kernels"] = _kernels(lowered.module)
    if target.is_gpu and lowered.plans:
        fields["linears"] = [manifest_fields(each, target) for each in lowered.linears]
        fields["programs"] = [_program(**each) for each in lowered.plans]
    return fields


def _program(entry: str, type: FunctionType, **plan: object) -> dict[str, object]:
    arguments = [asdict(each) for each in _signature(type)[1] if each.kind == "argument"]
    return {"entry": entry, "arguments": arguments, **plan}


def plan_of(manifest: Mapping[str, Any], function: FuncOp) -> Mapping[str, Any]:
    """For a manifest of this function alone. One that became a kernel is a single launch."""
    if "programs" in manifest:
        return manifest["programs"][0]  # type: ignore[no-any-return]
    if not manifest["kernels"]:
        reason = "a GPU kernel has no results, and no arguments in workgroup memory"
        raise IRError(function, f"this cannot be launched: {reason}")
    (kernel,) = manifest["kernels"]
    arguments = [
        {"name": each["name"], "buffer" if "*" in each["c_type"] else "value": each["name"]}
        for each in kernel["arguments"]
    ]
    step = {"launch": kernel["entry"], "grid": [1, 1, 1], "block": kernel["block"]}
    steps = [step | {"shared_memory": 0, "arguments": arguments}]
    return {"sizes": [], "checks": [], "steps": steps, "results": []}
