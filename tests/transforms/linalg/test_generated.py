"""Generated programs through the passes from tensors to loops."""

import numpy as np
import pytest

import tilewright as tw

from support import aliasing_programs, generic_programs, linalg_programs
from support.buffers import TO_LAUNCHES, TO_VECTORS, assert_keeps_meaning
from support.ir import upstream

GENERATORS = {
    "named": linalg_programs.program,
    "aliasing": aliasing_programs.program,
    "generic": generic_programs.program,
}


@pytest.mark.first_tier("*-0")
@pytest.mark.parametrize("batch", range(3))
@pytest.mark.parametrize("kind", GENERATORS)
def test_vector_loops_keep_the_meaning_and_free_every_buffer(kind, batch):
    programs = map(GENERATORS[kind], range(12 * batch, 12 * batch + 12))
    upstream([assert_keeps_meaning(each.text, each.arrays, *TO_VECTORS) for each in programs])


@pytest.mark.parametrize("kind", GENERATORS)
def test_launches_keep_the_meaning_and_free_every_buffer(kind):
    programs = map(GENERATORS[kind], range(40, 45))
    upstream([assert_keeps_meaning(each.text, each.arrays, *TO_LAUNCHES) for each in programs])


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", GENERATORS)
def test_machine_code_gives_what_the_interpreter_does(kind):
    for seed in range(50, 56):
        program = GENERATORS[kind](seed)
        given = [each.copy() for each in program.arrays]
        found = tw.compile(program.text)(*given, entry="f")
        expected = tw.run(program.text, *program.arrays, entry="f")
        for ours, theirs in zip([*found, *given], [*expected, *program.arrays], strict=True):
            np.testing.assert_array_equal(ours, theirs, f"seed {seed}")
