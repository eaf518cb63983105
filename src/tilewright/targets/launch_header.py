"""The header of a GPU program: its steps in order, as a comment, and then its kernels."""

from collections.abc import Iterator, Mapping
from typing import Any

from tilewright.targets.c_interface import is_c_name, parameter_list
from tilewright.targets.compilation import Compilation

_KERNEL = "#if defined(__CUDACC__) || defined(__HIP__)\n__global__\n#endif\n"


def declarations(manifest: Mapping[str, Any], lowered: Compilation) -> str:
    pieces = ["/* " + "\n * ".join(_lines(each)) + "\n */\n\n" for each in manifest["programs"]]
    for kernel in manifest["kernels"]:
        listed = ", ".join(f"{each['c_type']} {each['name']}" for each in kernel["arguments"])
        if is_c_name(kernel["entry"]):
            pieces.append(
                f"{_KERNEL}void {kernel['entry']}({listed.replace('* ', '*') or 'void'});\n\n"
            )
    for spec in lowered.linears:
        listed = parameter_list(lowered.target.convention.arguments(spec))
        pieces.append(f"{_KERNEL}void {spec.name}(\n{listed}\n);\n\n")
    return "".join(pieces)


def _lines(program: Mapping[str, Any]) -> Iterator[str]:
    name = program["entry"] if is_c_name(program["entry"]) else "a function"
    yield f"{name}({_listed(each['name'] for each in program['arguments'])})"
    yield "is these steps, in order. The manifest has the grids of the linear kernels."
    yield ""
    for each in program["sizes"]:
        yield f"  {each['name']} = {each['op']}({_listed(each['operands'])})"
    for each in program["checks"]:
        yield f"  require {each['holds']}"
    for step in program["steps"]:
        yield f"  {_step(step)}"
    for number, each in enumerate(program["results"]):
        held = (
            f"{each['buffer']}, of shape [{_listed(each['shape'])}]"
            if "buffer" in each
            else each["value"]
        )
        yield f"  result {number} is {held}"


def _step(step: Mapping[str, Any]) -> str:
    if "allocate" in step:
        return f"allocate {step['allocate']}: {step['bytes']} bytes"
    if "free" in step:
        return f"free {step['free']}"
    is_batch = step.get("batch", 1) != 1
    arguments = _listed(
        f"{each['buffer']} + item * {each['batch_stride']} bytes"
        if is_batch and "batch_stride" in each
        else each.get("buffer", each.get("value"))
        for each in step["arguments"]
    )
    if "launch" in step:
        grid, block = _listed(step["grid"]), _listed(step["block"])
        return f"launch {step['launch']}({arguments}) on [{grid}] blocks of [{block}]"
    repeats = f", for each item below {step['batch']}" * is_batch
    sizes = _listed(step[name] for name in "mnk")
    return f"launch {step['linear']}({arguments}) for m, n, k = {sizes}{repeats}"


def _listed(items: Any) -> str:
    return ", ".join(map(str, items))
