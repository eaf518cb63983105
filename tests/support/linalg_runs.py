"""Running functions on tensors under mlir-runner, with MLIR's own lowering of `linalg`."""

import re

import numpy as np
from xdsl.dialects.builtin import i32

from tilewright.ir.parsing import parse
from tilewright.ir.types import with_element

from support.oracles import mlir_opt
from support.programs.writer import joined
from support.running import printed_by_runner

# No pass lowers these three.
_SCRIPT = """
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %packs = transform.structured.match ops{["linalg.pack"]} in %root
      : (!transform.any_op) -> !transform.op<"linalg.pack">
    transform.foreach %packs : !transform.op<"linalg.pack"> {
    ^bb0(%op: !transform.op<"linalg.pack">):
      transform.structured.lower_pack %op {lowerPadLikeWithInsertSlice = false}
        : (!transform.op<"linalg.pack">) -> (!transform.op<"tensor.pad">,
          !transform.op<"tensor.expand_shape">, !transform.op<"linalg.transpose">)
    }
    %unpacks = transform.structured.match ops{["linalg.unpack"]} in %root
      : (!transform.any_op) -> !transform.op<"linalg.unpack">
    transform.foreach %unpacks : !transform.op<"linalg.unpack"> {
    ^bb0(%op: !transform.op<"linalg.unpack">):
      transform.structured.lower_unpack %op {lowerUnpadLikeWithExtractSlice = false}
        : (!transform.op<"linalg.unpack">) -> (!transform.op<"tensor.empty">,
          !transform.op<"linalg.transpose">, !transform.op<"tensor.collapse_shape">,
          !transform.op<"tensor.extract_slice">)
    }
    %softmaxes = transform.structured.match ops{["linalg.softmax"]} in %root
      : (!transform.any_op) -> !transform.any_op
    transform.structured.decompose_interface %softmaxes : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}
"""
TO_LOOPS = (
    "-convert-elementwise-to-linalg",
    "-one-shot-bufferize=bufferize-function-boundaries",
    *("-convert-bufferization-to-memref", "-convert-linalg-to-loops"),
)
_PRINT = 'func.func private @printMemrefI32(tensor<*xi32> {bufferization.access = "read"})'


def results_by_runner(programs):
    """For each pair of the text of an `@f` and its arrays, the f32 or i32 tensors that it gives."""
    functions, calls = [], []
    for i, (text, arrays) in enumerate(programs):
        functions.append(text.replace("@f(", f"@f{i}("))
        functions.append(_caller(i, parse(text).body.block.first_op.function_type, arrays))
        calls.append(f"call @run{i}() : () -> ()")
    main = "func.func @main() {\n" + "\n".join(calls) + "\nreturn\n}"
    decomposed = mlir_opt("\n".join([*functions, main, _PRINT, _SCRIPT]), "-transform-interpreter")
    text = decomposed[: decomposed.index("module attributes {transform")] + "}"
    results = []
    for output in printed_by_runner(text, passes=TO_LOOPS).split("results\n")[1:]:
        found = re.findall(r"(f32|i32)\n.*sizes = \[(.*?)\].*\n([-\d\s,\[\]]*)", output)
        results.append([_array(*each) for each in found])
    return results


def _array(element, sizes, data):
    bits = np.array(re.findall(r"-?\d+", data), np.int32)
    shape = [int(size) for size in re.findall(r"\d+", sizes)]
    return bits.view(np.float32 if element == "f32" else np.int32).reshape(shape)


def _caller(i, signature, arrays):
    """It prints the bits of each result."""
    lines = [f"func.func @run{i}() {{", 'vector.print str "results\\n"']
    for j, (array, type) in enumerate(zip(arrays, signature.inputs, strict=True)):
        static = f"tensor<{'x'.join([*map(str, array.shape), str(type.element_type)])}>"
        lines.append(f'%c{j} = arith.constant dense<"0x{array.tobytes().hex()}"> : {static}')
        lines.append(f"%a{j} = tensor.cast %c{j} : {static} to {type}")
    results = [f"%r{j}" for j in range(len(signature.outputs))]
    arguments = joined(f"%a{j}" for j in range(len(arrays)))
    lines.append(f"{joined(results)} = call @f{i}({arguments}) : {signature}")
    for r, type in zip(results, signature.outputs, strict=True):
        ranked, element = with_element(type, i32), type.element_type
        lines += [
            f"{r}.bits = arith.bitcast {r} : {type} to {ranked}",
            f"{r}.any = tensor.cast {r}.bits : {ranked} to tensor<*xi32>",
            f'vector.print str "{element}\\n"',
            f"call @printMemrefI32({r}.any) : (tensor<*xi32>) -> ()",
        ]
    return "\n".join([*lines, "return", "}"])
