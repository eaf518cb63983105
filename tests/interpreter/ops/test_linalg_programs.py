"""Generated linalg programs mean the same to us as to MLIR."""

from functools import partial

import pytest
from numpy.testing import assert_array_equal

import tilewright as tw

from support.ir import assert_round_trips
from support.linalg_programs import program
from support.linalg_runs import results_by_runner


@pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")
@pytest.mark.first_tier("0")
@pytest.mark.parametrize("first", [0, 20])
def test_the_interpreter_and_machine_code_agree_with_mlir_runner(first):
    programs = [program(seed) for seed in range(first, first + 20)]
    expected = results_by_runner((each.text, each.arrays) for each in programs)
    for i, (each, theirs) in enumerate(zip(programs, expected, strict=True)):
        ways = [partial(tw.run, each.text)]
        if i % 10 == 0:  # compiling is slow
            ways.append(tw.compile(each.text))
        for run in ways:
            for ours, want in zip(run(*each.arrays, entry="f"), theirs, strict=True):
                assert_array_equal(ours, want, each.text, strict=True)


def test_they_round_trip():
    assert_round_trips(*(program(seed).text for seed in range(10)))
