"""Each file in `pairs/` has two programs, split at `// AFTER`. Line 1 gives the right verdict."""

from pathlib import Path

import pytest

from support.checking import expect

NOT_YET = {
    "select_rare": "no random input hits the one value that differs",
}


def case(path):
    reason = NOT_YET.get(path.stem)
    marks = [pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)] if reason else []
    return pytest.param(path, marks=marks, id=path.stem)


@pytest.mark.first_tier("acc_f16", "dropped_accumulator", "only_first_*", "softmax_*", "truncf_*")
@pytest.mark.parametrize("path", [*map(case, sorted(Path(__file__).parent.glob("pairs/*.mlir")))])
def test_the_verdict(path):
    before, after = path.read_text().split("\n// AFTER\n")
    expect(before.splitlines()[0].removeprefix("// VERDICT: "), before, after)
