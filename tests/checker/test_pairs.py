"""Each file in `pairs/` has two programs, split at `// AFTER`. Line 1 lists the right verdicts."""

from pathlib import Path

import pytest

import tilewright as tw

PAIRS = sorted(Path(__file__).parent.glob("pairs/*.mlir"))


@pytest.mark.first_tier("acc_f16", "dropped_accumulator", "only_first_*", "softmax_*", "truncf_*")
@pytest.mark.parametrize("path", PAIRS, ids=lambda path: path.stem)
def test_the_verdict(path):
    before, after = path.read_text().split("\n// AFTER\n")
    verdict = tw.check(before, after)
    assert verdict.kind in before.splitlines()[0].split()[2:], verdict
