"""Calling a function that was compiled for a CPU, in the interpreter."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from tilewright.api.calls.call import Call
from tilewright.api.run import interpret
from tilewright.dialects.func import FuncOp
from tilewright.formats.dtypes import Array
from tilewright.formats.float_mode import default_float_mode
from tilewright.interpreter.core.options import Options
from tilewright.targets.compilation import Compilation
from tilewright.targets.emulation import NO_LIMIT
from tilewright.targets.program_emulation import EmulatedCpu
from tilewright.targets.target import Target


class EmulatedCpuCall(Call):
    def __init__(self, function: FuncOp, module: Callable[[], ModuleOp], target: Target) -> None:
        super().__init__(function, module, target)
        self._lowered = Compilation(module(), target, entry=self.name, is_emulated=True).lower()
        self._lowered.code()  # refuses what cannot be compiled
        (self.plan,) = self._lowered.plans

    @default_float_mode()
    def run(self, arrays: Sequence[Array], threads: int | None) -> list[Any]:
        self.checked_sizes(arrays)
        vscale, machine = self.target.convention.vscale, partial(EmulatedCpu, self._lowered)
        options = Options(vscale=vscale, max_steps=NO_LIMIT, max_memory=NO_LIMIT)
        return interpret(self._lowered.function(self.name), arrays, options, machine)
