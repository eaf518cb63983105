"""Running a CPU kernel in IEEE's default float mode, whatever its caller has set.

A library or `-ffast-math` may have left flush-to-zero on. The kernel itself switches, so that this
holds on every thread, and for an object that is linked into a C program.
"""

from collections.abc import Callable

from tilewright.codegen.writer import FloatModeSwitch, Writer, i32, i64

_DEFAULT_MXCSR = 0x1F80  # all exceptions masked


def _switch_mxcsr(w: Writer) -> Callable[[], object]:
    saved, default = w.scratch(4), w.scratch(4)
    w.call("void", "llvm.x86.sse.stmxcsr", [saved])
    w.do(f"store {i32(_DEFAULT_MXCSR)}, {default}")
    w.call("void", "llvm.x86.sse.ldmxcsr", [default])
    return lambda: w.call("void", "llvm.x86.sse.ldmxcsr", [saved])


def _switch_fpcr(w: Writer) -> Callable[[], object]:
    saved = w.call("i64", "llvm.aarch64.get.fpcr", [])
    w.call("void", "llvm.aarch64.set.fpcr", [i64(0)])
    return lambda: w.call("void", "llvm.aarch64.set.fpcr", [saved])


# By architecture.
SWITCHES: dict[str, FloatModeSwitch] = {"x86_64": _switch_mxcsr, "aarch64": _switch_fpcr}
