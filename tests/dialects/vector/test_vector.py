import re
from pathlib import Path

import pytest
from xdsl.traits import MemoryEffectKind, get_effects

from tilewright.dialects import vector

from support.ir import assert_round_trips, read, run_passes
from support.oracles import missing
from support.snippets import assert_both_reject
from support.vector_cases import in_function, lines

VALID = lines("valid.txt")


def first_op(line):
    return next(op for op in read(in_function(line)).walk() if op.name.startswith("vector."))


def test_every_op_of_mlir_is_defined_and_has_a_case():
    definitions = Path("/usr/lib/llvm-22/include/mlir/Dialect/Vector/IR/VectorOps.td")
    if not definitions.exists():
        missing("libmlir-22-dev")
    names = re.findall(r'Op<\s*(?:Vector_Dialect,)?\s*"([a-z_.]+)"', definitions.read_text())
    ours = {op.name for op in vector.DIALECT.operations}
    assert ours == {f"vector.{name}" for name in names}
    assert ours <= set(re.findall(r"vector\.[a-z_.]+", " ".join(VALID)))


def test_round_trips():
    assert_round_trips(*map(in_function, VALID))


@pytest.mark.parametrize("case", lines("invalid.txt"))
def test_refusal(case):
    line, message = case.split(" // ")
    assert_both_reject(in_function(line), message)


@pytest.mark.parametrize("line", VALID)
def test_only_memrefs_and_printing_have_effects(line):
    expected = set()
    if "vector.print" in line:
        expected = {MemoryEffectKind.WRITE}
    elif "memref<" in line and "type_cast" not in line:
        writes = re.search("store|write|scatter", line)
        expected = {MemoryEffectKind.WRITE if writes else MemoryEffectKind.READ}
    assert {effect.kind for effect in get_effects(first_op(line))} == expected


def test_cse_keeps_a_read_that_follows_a_masked_write():
    load = "vector.transfer_read %m4xf32[%i], %f32 : memref<4xf32>, vector<4xf32>"
    store = "vector.transfer_write %v4xf32, %m4xf32[%i] : vector<4xf32>, memref<4xf32>"

    def reads_left(between):
        body = f"""%0 = {load}
            {between}
            %1 = {load}
            "test.use"(%0, %1) : (vector<4xf32>, vector<4xf32>) -> ()"""
        return run_passes(in_function(body), "cse").count("transfer_read")

    assert reads_left("") == 1
    assert reads_left(f"vector.mask %v4xi1 {{ {store} }} : vector<4xi1>") == 2


def test_a_transfer_knows_which_dimensions_it_follows():
    op = first_op(
        "vector.transfer_read %m8x8xf32[%i, %i], %f32 {permutation_map = #repeat}"
        " : memref<8x8xf32>, vector<2x4xf32>"
    )
    assert op.source_axes() == [None, 0]
    assert not op.is_masked


def test_a_mask_knows_its_op():
    mask = first_op(next(line for line in VALID if "{ vector.reduction" in line))
    assert mask.masked_op.is_masked
    assert first_op("vector.mask %v4xi1 { } : vector<4xi1>").masked_op is None


def test_a_position_mixes_numbers_and_values():
    op = first_op("vector.extract %v2x3x4xf32[1, %i, -1] : f32 from vector<2x3x4xf32>")
    assert op.get_mixed_position() == [1, op.operands[1], vector.POISON_INDEX]
