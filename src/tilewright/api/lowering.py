"""From a user's lowered module to machine code."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from xdsl.dialects.builtin import ModuleOp

from tilewright.codegen.llvm_ir import LlvmModule
from tilewright.dialects.llvm import CallIntrinsicOp
from tilewright.errors import Error
from tilewright.ir.diagnostics import IRError
from tilewright.ir.traversal import nested_ops
from tilewright.runtime.isolation import Crashed, isolated
from tilewright.targets.target import Target

T = TypeVar("T")

LLVM_SECONDS = 300


def through_llvm(
    emit: Callable[..., T],
    code: LlvmModule,
    module: ModuleOp,
    target: Target,
    kernels: Sequence[str] = (),
) -> T:
    """In another process, since LLVM aborts on what it cannot select."""
    try:
        return isolated(
            partial(emit, code.text, tune_loops=True, kernels=kernels), seconds=LLVM_SECONDS
        )
    except Crashed as crash:
        if crash.status is None:
            raise Error(f"LLVM did not finish in {LLVM_SECONDS} s: use smaller vectors") from None
        reason = crash.stderr.strip() or str(crash)
    except RuntimeError as error:  # from its parser or verifier
        reason = str(error).removeprefix("LLVM IR parsing error").strip()
    summary = reason.partition("\n")[0].rpartition("error: ")[2].removeprefix("LLVM ERROR: ")
    # Only an intrinsic reaches LLVM unchecked.
    calls = [op for op in nested_ops(module) if isinstance(op, CallIntrinsicOp)]
    suspects = [op for op in calls if op.intrin.data in reason] or calls
    message = f"LLVM cannot compile this for {target.machine.cpu}: {summary}"
    raise IRError(suspects[0], message) if suspects else Error(message)
