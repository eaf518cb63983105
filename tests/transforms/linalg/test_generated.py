"""Generated programs through the passes from tensors to loops."""

import numpy as np
import pytest

import tilewright as tw

from support import aliasing_programs, generic_programs, linalg_programs
from support.buffers import TO_LAUNCHES, TO_VECTORS, assert_keeps_meaning
from support.growth import calls_made
from support.ir import run_passes, upstream

GENERATORS = {
    "named": linalg_programs.program,
    "aliasing": aliasing_programs.program,
    "generic": generic_programs.program,
}


@pytest.mark.first_tier("*-0")
@pytest.mark.parametrize("batch", range(2))
@pytest.mark.parametrize("kind", GENERATORS)
def test_vector_loops_keep_the_meaning_and_free_every_buffer(kind, batch):
    programs = map(GENERATORS[kind], range(9 * batch, 9 * batch + 9))
    upstream([assert_keeps_meaning(each.text, each.arrays, *TO_VECTORS) for each in programs])


@pytest.mark.parametrize("kind", ["named", "generic"])  # the others branch on their elements
def test_launches_keep_the_meaning_and_free_every_buffer(kind):
    programs = map(GENERATORS[kind], range(40, 44))
    upstream([assert_keeps_meaning(each.text, each.arrays, *TO_LAUNCHES) for each in programs])


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")
@pytest.mark.parametrize("kind", GENERATORS)
def test_machine_code_gives_what_the_interpreter_does(kind):
    for seed in range(50, 53):
        program = GENERATORS[kind](seed)
        given = [each.copy() for each in program.arrays]
        found = tw.compile(program.text)(*given, entry="f")
        expected = tw.run(program.text, *program.arrays, entry="f")
        for ours, theirs in zip([*found, *given], [*expected, *program.arrays], strict=True):
            np.testing.assert_array_equal(ours, theirs, f"seed {seed}")


def chain(count):
    """Of layer norms' means, slices and elementwise ops."""
    type, rows, lines = "tensor<4x8xf32>", "tensor<4xf32>", []
    for i in range(count):
        lines.append(f"""
          %s{i} = linalg.reduce {{ arith.addf }} ins(%x{i} : {type}) outs(%z : {rows})
            dimensions = [1]
          %b{i} = linalg.broadcast ins(%s{i} : {rows}) outs(%x{i} : {type}) dimensions = [1]
          %d{i} = arith.subf %x{i}, %b{i} : {type}
          %x{i + 1} = tensor.insert_slice %s{i} into %d{i}[0, 1] [4, 1] [1, 1]
            : {rows} into {type}""")
    lines += [f"%x{i + 1} = arith.negf %x{i} : {type}" for i in range(count, 5 * count)]
    head = f"func.func @f(%x0: {type}, %z: {rows}) -> {type} {{"
    return "\n".join([head, *lines, f"return %x{5 * count} : {type} }}"])


@pytest.mark.exhaustive
@pytest.mark.parametrize("passes", [TO_VECTORS, TO_LAUNCHES])
def test_work_grows_in_step_with_the_program(passes):
    small, large = (calls_made(run_passes, chain(count), *passes) for count in (2, 8))
    assert large < 4.4 * small
