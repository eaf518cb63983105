"""Finding ops by name. A dialect is imported on first use, since each costs start-up time."""

from functools import cache, lru_cache
from importlib import import_module

from xdsl.dialects.builtin import UnregisteredOp
from xdsl.ir import Dialect, Operation


def dialect_names() -> list[str]:
    return [
        *("affine", "amdgpu", "arith", "arm_sme", "builtin", "cf", "func", "gpu", "index"),
        *("linalg", "llvm", "math", "memref", "nvgpu", "nvvm", "rocdl", "scf", "tensor", "ub"),
        *("bufferization", "ml_program", "transform", "vector"),
    ]


def dialect(name: str) -> Dialect:
    found: Dialect = import_module(f"tilewright.dialects.{name}").DIALECT
    return found


@cache
def _ops(dialect_name: str) -> dict[str, type[Operation]]:
    return {op.name: op for op in dialect(dialect_name).operations if op is not UnregisteredOp}


@lru_cache(maxsize=4096)
def find_op(name: str) -> type[Operation] | None:
    prefix, dot, _ = name.partition(".")
    return _ops(prefix).get(name) if dot and prefix in dialect_names() else None


def op_class(name: str) -> type[Operation]:
    return _ops(name.partition(".")[0])[name]
