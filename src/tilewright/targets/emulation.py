"""Running a lowered kernel in the interpreter."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.interpreter import exchange
from tilewright.interpreter.calling import call_function, entering, located_at
from tilewright.interpreter.core import banks
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.options import Options
from tilewright.interpreter.gpu import waves
from tilewright.interpreter.gpu.tensor_maps import tensor_map
from tilewright.ir.types import shape_of
from tilewright.runtime.gpu_signature import Launch

# A kernel always ends, and needs memory only in proportion to its arguments.
NO_LIMIT = 2**62


def call(function: Any, given: Sequence[Any], **options: Any) -> None:
    """Run a CPU kernel on arrays and numbers."""
    m = Machine(Options(max_steps=NO_LIMIT, max_memory=NO_LIMIT, **options))
    arguments, memories = _arguments(m, function, given)
    call_function(m, function, arguments)
    _finish(function, memories)


def launch(function: Any, given: Sequence[Any], how: Launch, **options: Any) -> None:
    """Run a GPU kernel on arrays and numbers. A race is an error, a bank conflict a warning."""
    m = Machine(Options(max_steps=NO_LIMIT, max_memory=NO_LIMIT, **options))
    arguments, memories = _arguments(m, function, given)
    parameters = function.body.blocks[0].args
    by_name = {each.name_hint: view for each, view in zip(parameters, arguments, strict=False)}
    with entering(function):
        for map, parameter in zip(how.tensor_maps, parameters[len(given) :], strict=True):
            view = by_name[map.buffer]
            arguments.append(tensor_map(view, map.shape, parameter.type, map.outer_axes))
        waves.launch(m, function, how.grid, how.block, lambda: arguments, how.shared_memory)
    _finish(function, memories)
    for report in banks.reports(m):
        warnings.warn(f"in {how.entry}: {report}", RuntimeWarning, stacklevel=1)


def _arguments(
    m: Machine, function: Any, given: Sequence[Any]
) -> tuple[list[Any], list[exchange.MemoryArgument]]:
    arguments, memories = list[Any](), list[exchange.MemoryArgument]()
    with located_at(function):
        for value, parameter in zip(given, function.body.blocks[0].args, strict=False):
            type, what = parameter.type, str(parameter.name_hint)
            if isinstance(value, np.ndarray):
                array = value.reshape(-1) if len(shape_of(type)) == 1 else value
                memories.append(exchange.MemoryArgument(m, function, array, type, what))
                arguments.append(memories[-1].view)
            else:
                arguments.append(exchange.value_argument(m, value, type, what, 1))
    return arguments, memories


def _finish(function: Any, memories: Sequence[exchange.MemoryArgument]) -> None:
    with located_at(function):
        for memory in memories:
            memory.finish()
