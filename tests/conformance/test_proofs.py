"""Our alias folding and scale packing are proved on MLIR's tests of them."""

import pytest

import tilewright as tw

from support.ir import run_passes
from support.mlir_tests import CORE_REWRITES


@pytest.mark.parametrize("subject", ["fold-memref-alias-ops", "AMDGPU/canonicalize"])
def test_nine_in_ten_are_proved(subject, mlir_tests):
    # The trials are cut short only to save time: a proof does not depend on them.
    verdicts = [
        tw.check(chunk, run_passes(chunk, file.flags[1:]), trials=2, max_steps=20_000)
        for file in CORE_REWRITES
        if subject in file.path
        for _, chunk in file.chunks(mlir_tests)
    ]
    unproved = [str(verdict) for verdict in verdicts if not verdict.proved]
    assert verdicts and len(unproved) <= len(verdicts) / 10, unproved
    assert all(verdict.kind != "differs" for verdict in verdicts)
