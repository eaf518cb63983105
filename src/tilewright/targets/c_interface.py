"""Describing a kernel to the program that links it: a C header and a JSON manifest."""

import json
import re
from collections.abc import Callable, Sequence

from tilewright.errors import Error
from tilewright.formats.dtypes import F32, DType
from tilewright.runtime.signature import Argument, Linear
from tilewright.targets.target import Target

MANIFEST_VERSION = 1

# C23's keywords, and the types that the header uses.
_RESERVED = re.compile(
    "alignas|alignof|auto|bool|break|case|char|const|constexpr|continue|default|do|double|else|enum"
    "|extern|false|float|for|goto|if|inline|int|long|nullptr|register|restrict|return|short|signed"
    "|sizeof|static|static_assert|struct|switch|thread_local|true|typedef|typeof|typeof_unqual"
    r"|union|unsigned|void|volatile|while|_[A-Z_]\w*|u?int\d+_t"
)
# Names that a linker takes, but that would break a header: GNU C's keyword, what <stdint.h>
# and the header itself define, and the user's own entry.
_TAKEN = re.compile(
    r"asm|main|tilewright_unranked|TILEWRIGHT_\w+|u?int(_least\d+|_fast\d+|ptr|max)_t"
    r"|(U?INT\w*|PTRDIFF|SIG_ATOMIC|SIZE|WCHAR|WINT)_(MIN|MAX|WIDTH|C)"
)
# These break it only for some compilers: C++'s keywords and its namespace, and systems' macros.
_SOMETIMES_TAKEN = re.compile(
    "and|and_eq|bitand|bitor|catch|char8_t|char16_t|char32_t|class|co_await|co_return|co_yield"
    "|compl|concept|const_cast|consteval|constinit|contract_assert|decltype|delete|dynamic_cast"
    "|explicit|export|friend|mutable|namespace|new|noexcept|not|not_eq|operator|or|or_eq|private"
    "|protected|public|reinterpret_cast|requires|static_cast|std|template|this|throw|try|typeid"
    "|typename|using|virtual|wchar_t|xor|xor_eq|linux|unix|i386|sun|NULL"
)


def declaration(name: str, declare: Callable[[str], str], target: Target) -> str:
    """`declare` writes a prototype for a name. One that is taken gets an alias, for all to use."""
    symbol = "_" * ("apple" in target.machine.triple) + name
    alias = f'{declare(f"tilewright_{name}")} __asm__("{symbol}");\n'
    if _SOMETIMES_TAKEN.fullmatch(name):
        return f"{alias}#ifndef __cplusplus\n#ifndef {name}\n{declare(name)};\n#endif\n#endif\n"
    return alias if _TAKEN.fullmatch(name) else f"{declare(name)};\n"


def is_c_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not _RESERVED.fullmatch(name)


def check_entry_name(name: object) -> None:
    if not isinstance(name, str) or not (name.isascii() and name.isidentifier()):
        raise Error(f"the kernel name {name!r} is not a C identifier")
    if _RESERVED.fullmatch(name):
        raise Error(f"the kernel name {name!r} is reserved in C")


def header(spec: Linear, target: Target) -> str:
    prefix = spec.name.upper()
    shape = " m, n, k = {}, {}, {}.".format(*spec.shape) if spec.shape else ""
    parameters = parameter_list(target.convention.arguments(spec))
    function = declaration(
        spec.name,
        lambda name: f"{target.convention.qualifier}void {name}(\n{parameters}\n)",
        target,
    )
    return f"""\
/* y = {_formula(spec)}, for {spec.weights.name} weights and \
{spec.activations.name} activations.{shape}
 * Compiled by Tilewright for {target.description}. */
#ifndef TILEWRIGHT_{spec.name}_H
#define TILEWRIGHT_{spec.name}_H

#include <stdint.h>

#define {prefix}_WORKSPACE_BYTES {target.convention.workspace_bytes(spec)}

#ifdef __cplusplus
extern "C"
#endif
{function}
#endif
"""


def parameter_list(arguments: Sequence[Argument]) -> str:
    return "\n".join(
        f"    {_parameter(a)}{',' if a is not arguments[-1] else ''} /* {a.description} */"
        for a in arguments
    )


def _formula(spec: Linear) -> str:
    expert = "[group]" * spec.is_grouped
    product = f"x @ w{expert}.T" + f" + bias{expert}" * spec.bias
    if spec.epilogue is None:
        return product
    name = spec.epilogue.name
    return f"{f'{name}({product})' if name else product} as {spec.output}"


def manifest(spec: Linear, target: Target) -> str:
    return json.dumps(manifest_fields(spec, target), indent=2) + "\n"


def manifest_fields(spec: Linear, target: Target) -> dict[str, object]:
    arguments = [
        {
            "name": a.name,
            "kind": ("output" if a.is_written else "input") if a.is_buffer else "scalar",
            "dtype": a.dtype.name,
            "description": a.description,
        }
        for a in target.convention.arguments(spec)
    ]
    return {
        "version": MANIFEST_VERSION,
        "entry": spec.name,
        "target": target.name,
        "triple": target.machine.triple,
        "cpu": target.machine.cpu,
        "weights": spec.weights.name,
        "activations": spec.activations.name,
        "epilogue": spec.epilogue and spec.epilogue.name,
        "shape": spec.shape,
        "arguments": arguments,
        "alignment": target.convention.alignment(spec),
        "workspace": target.convention.workspace_bytes(spec),
        **target.convention.launch_fields(spec),
    }


def _c_type(dtype: DType) -> str:
    """Floats that C lacks travel as their bits."""
    return (
        "float" if dtype == F32 else f"{'' if dtype.kind == 'i' else 'u'}int{8 * dtype.itemsize}_t"
    )


def _parameter(argument: Argument) -> str:
    if not argument.is_buffer:
        return f"{_c_type(argument.dtype)} {argument.name}"
    return f"{'' if argument.is_written else 'const '}{_c_type(argument.dtype)} *{argument.name}"
