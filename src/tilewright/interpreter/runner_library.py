"""The functions that `mlir-runner`'s libraries give to programs that only declare them."""

from collections.abc import Sequence
from typing import Any

from tilewright.dialects.func import FuncOp
from tilewright.interpreter.faults import Unsupported
from tilewright.interpreter.machine import Machine


def call_external(m: Machine, function: FuncOp, arguments: Sequence[Any]) -> list[Any]:
    raise Unsupported(f"@{function.sym_name.data} has no body")
