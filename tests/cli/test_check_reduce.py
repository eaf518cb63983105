"""`tilewright check --reduce`."""
# ruff: noqa: F811

from pathlib import Path

import pytest

import tilewright as tw
from tilewright.checker.reduction import count_ops, reductions
from tilewright.ir.printing import to_text

from support.checking import ADD, check_command, function  # noqa: F401
from support.ir import SEPARATOR, read
from support.oracles import mlir_opt, program

LARGE = """
memref.global "private" @unused : memref<2xi32> = dense<1>
func.func private @twice(%x: i32) -> i32 {
  %y = arith.addi %x, %x : i32
  return %y : i32
}
func.func @f(%m: memref<8xi32> {llvm.noalias}, %a: i32, %flag: i1) -> (i32, i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %b = func.call @twice(%a) : (i32) -> i32
  %sum = scf.for %i = %c0 to %c8 step %c1 iter_args(%total = %b) -> i32 {
    %x = memref.load %m[%i] : memref<8xi32>
    %y = scf.if %flag -> i32 {
      %larger = arith.maxsi %x, %total {note} : i32
      %product = arith.muli %larger, %a : i32
      scf.yield %product : i32
    } else {
      scf.yield %x : i32
    }
    memref.store %y, %m[%i] : memref<8xi32>
    %next = arith.xori %y, %total : i32
    scf.yield %next : i32
  }
  return %b, %sum : i32, i32
}"""


def reduce(check_command, tool, text):
    return check_command(
        "a.mlir", "--tool", tool, "--reduce", "-o", "small.mlir", "--trials=6", a=text
    )


def names(text):
    return [op.name for op in read(text).walk()][2:]


def test_a_miscompile_comes_down_to_its_op(check_command):
    status, output, errors = reduce(check_command, "sed s/maxsi/maxui/", ADD + SEPARATOR + LARGE)
    small = Path("small.mlir").read_text()
    assert names(small) == ["arith.maxsi", "func.return"] and "note" not in small
    assert small.startswith("// RUN: sed s/maxsi/maxui/ %s\n")
    assert status == 1 and output.startswith("small.mlir:3: @f: differs")
    assert "reduced 20 ops to 3" in errors


def test_a_crash_does_not_turn_into_another_failure(check_command):
    script = "t=$(cat); case $t in *memref.store*) kill -SEGV $$;; *) exit 1;; esac"
    status, output, _ = reduce(check_command, f"sh -c '{script}'", LARGE)
    assert names(Path("small.mlir").read_text()) == ["memref.store", "func.return"]
    assert status == 1 and "the tool crashed" in output


def test_a_real_miscompile_survives(check_command):
    program("mlir-opt-22")
    text = (Path(__file__).parents[1] / "miscompiles/fold_expand_padding_lost.mlir").read_text()
    assert reduce(check_command, "mlir-opt-22 -fold-memref-alias-ops", text)[0] == 1
    small = Path("small.mlir").read_text()
    assert names(small) == ["memref.expand_shape", "vector.transfer_read", "func.return"]
    assert tw.check(small, mlir_opt(small, "-fold-memref-alias-ops")).kind == "differs"


def test_a_function_that_cannot_be_read_does_not_hide_the_fault_of_another(check_command):
    program("mlir-opt-22")
    unread = """
    func.func @g(%z: complex<f32>) -> !async.token {
      %token = async.execute { async.yield }
      return %token : !async.token
    }
    """
    path = Path(__file__).parents[1] / "miscompiles/other_passes/index_cast_round_trip.mlir"
    assert reduce(check_command, "mlir-opt-22 -canonicalize", unread + path.read_text())[0] == 1
    assert names(Path("small.mlir").read_text()) == [*["arith.index_cast"] * 2, "func.return"]


def test_a_tool_that_fails_on_any_input_is_refused(check_command):
    status, _, errors = reduce(check_command, "sh -c 'echo no such flag >&2; exit 1'", ADD)
    assert status == 2 and "even on an empty module" in errors and "no such flag" in errors
    assert not Path("small.mlir").exists()


def test_a_long_function_takes_few_runs_of_the_tool():
    lines = [f"%{i + 1} = arith.{'muli' if i == 77 else 'addi'} %{i}, %a : i8" for i in range(200)]
    text = function("(%0: i8, %a: i8) -> i8", *lines, "%r = arith.addi %200, %a : i8")
    asked = []
    *_, last = reductions(read(text), lambda text: asked.append(text) or "muli" in text)
    assert count_ops(last) == 3 and "muli" in to_text(last)
    assert len(asked) < 50


def test_nothing_is_written_without_a_fault(check_command):
    status, _, errors = reduce(check_command, "cat", ADD)
    assert status == 0 and "is not written" in errors
    assert not Path("small.mlir").exists()


@pytest.mark.parametrize(
    "arguments",
    [["--reduce", "--tool=cat"], ["--reduce", "-o", "x"], ["--tool=cat", "-o", "x"]],
)
def test_bad_arguments(check_command, arguments):
    status, _, errors = check_command("a.mlir", *arguments, a=ADD)
    assert status == 2 and "--reduce" in errors
