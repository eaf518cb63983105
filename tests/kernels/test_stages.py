"""Every stage of a CPU kernel, run in the interpreter."""

from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from tilewright.api.run import entry_function, interpret
from tilewright.dialects.printing import to_text
from tilewright.formats.catalog import FORMATS
from tilewright.formats.weights import panels_of
from tilewright.interpreter.options import Options
from tilewright.runtime.signature import WORKSPACE_ELEMENTS, Linear
from tilewright.targets.host import AVX2, NEON, cpu_target, host

from support.float64 import assert_matches, normal, varied

N, K = 17, 35


def stages(unit, spec):
    """The kernel before any pass, and after each pass that changes it."""
    target, text = cpu_target(host().machine, unit), None
    module = target.build(spec)
    for step in [None, *target.passes]:
        if step is not None:
            replace(target, passes=[step]).lower(module)
        if text != (text := to_text(module)):
            yield entry_function(module, spec.name)


@pytest.mark.parametrize(
    ("unit", "format", "rows"),
    [(AVX2, "mxfp4", 9), (NEON, "nvfp4", 1)],
)
def test_each_stage_matches_float64(unit, format, rows):
    x, w, bias = normal(rows, K), tw.quantize(varied(N, K), format), normal(N)
    spec = Linear(FORMATS[format], FORMATS["f32"], bias=True)
    for function in stages(unit, spec):
        y, workspace = np.full((rows, N), np.nan, "f4"), np.full(WORKSPACE_ELEMENTS, np.nan, "f4")
        buffers = x, *panels_of(w).buffers.values(), bias, y, workspace
        interpret(function, [*(each.ravel() for each in buffers), rows, N, K, 0, 1], Options())
        assert_matches(y, x, w, bias)
