"""`benchmarks/linalg_speed.py`, whose programs must be right whatever they cost."""

from dataclasses import replace

import linalg_programs
import linalg_speed
import pytest

import tilewright as tw

CASES = {"i8": linalg_programs.layer("i8", 3, 5, 8), **linalg_speed.programs(small=True)}


@pytest.mark.parametrize("name", CASES)
def test_each_program_means_its_float64_result(name):
    case = CASES[name]
    y = tw.run(case.text, *case.arguments)
    linalg_speed.require_right(name, lambda: y, case)
    with pytest.raises(SystemExit, match="is wrong"):
        linalg_speed.require_right(name, lambda: y, replace(case, expected=case.expected * 1.001))


@pytest.mark.exhaustive
def test_attention_matches_float64_on_any_threads():
    case = linalg_programs.attention(3, 300, 40)
    program = tw.compile(case.text)
    linalg_speed.require_right("attention", lambda: program(*case.arguments), case)
    assert (program(*case.arguments) == program(*case.arguments, threads=1)).all()
