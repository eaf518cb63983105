import pytest

from tilewright.errors import Error
from tilewright.transforms.generic.canonicalize import canonicalize
from tilewright.transforms.rewrite import ignore_remark

from support.folding import assert_folds_as_upstream, assert_stays, op_names, returning
from support.growth import calls_made
from support.ir import expect_rejected, read, run_passes

CONSTANTS = """
func.func @f(%n: index, %m: memref<4x?xf32>, %t: tensor<3xf32>) {
  %one = arith.constant 1 : index
  %half = arith.constant 0.5 : f32
  "a.use"(%one, %half) : (index, f32) -> ()
  %zero = arith.constant 0 : index
  %unused = arith.constant 9 : index
  scf.for %i = %zero to %n step %one {
    %again = arith.constant 1 : index
    %two = arith.addi %again, %one : index
    %positive = arith.constant 0.0 : f32
    %negative = arith.constant -0.0 : f32
    %poison = ub.poison : f32
    %rows = memref.dim %m, %zero : memref<4x?xf32>
    %columns = memref.dim %m, %one : memref<4x?xf32>
    %length = tensor.dim %t, %zero : tensor<3xf32>
    "a.use"(%two, %positive, %negative, %poison) : (index, f32, f32, f32) -> ()
    "a.use"(%rows, %columns, %length) : (index, index, index) -> ()
    "a.maybe_isolated"() ({
      "a.use"() : () -> ()
      %inner = arith.constant 1 : index
      "a.use"(%inner) : (index) -> ()
    }) : () -> ()
  }
  return
}"""

DEAD = """
func.func @f(%n: index, %m: memref<4xf32>, %x: f32) {
  %a = memref.load %m[%n] : memref<4xf32>
  %b = math.exp %a : f32
  scf.for %i = %n to %n step %n { %c = arith.mulf %b, %b : f32 }
  %d = arith.divui %n, %n : index
  memref.store %x, %m[%n] : memref<4xf32>
  %e = "a.unknown"() : () -> f32
  return
^unreachable:
  %f = arith.addi %n, %n : index
  "a.use"(%f) : (index) -> ()
  cf.br ^unreachable
}"""


def test_constants_and_dead_ops_end_up_as_upstream():
    assert_folds_as_upstream(CONSTANTS, DEAD)


def test_constants_stay_inside_the_op_that_the_pass_runs_on():
    assert run_passes(CONSTANTS, "func.func(canonicalize)") == run_passes(CONSTANTS, "canonicalize")


def test_a_size_past_the_rank_is_not_folded():
    body = "%c = arith.constant 1 : index  %r = memref.dim %m, %c : memref<4xf32>"
    assert_stays(returning("index", body, "%m: memref<4xf32>"), "memref.dim")


def sums(count):
    lines = [f"%v{n + 1} = arith.addi %v{n}, %one : i32" for n in range(count)]
    constants = ["%v0 = arith.constant 0 : i32", "%one = arith.constant 1 : i32"]
    return returning("i32", "\n".join([*constants, *lines]).replace(f"%v{count} =", "%r ="))


def test_options():
    limited = "canonicalize{max-iterations=1 max-num-rewrites=1}"
    assert op_names(run_passes(sums(9), limited)).count("arith.addi") == 8
    assert "arith.addi" not in run_passes(sums(9), "canonicalize{top-down=false test-convergence}")
    assert "cf.br" in run_passes(DEAD, "canonicalize{region-simplify=disabled}")
    expect_rejected(sums(9), "did not converge", "canonicalize{max-iterations=1 test-convergence}")
    with pytest.raises(Error, match="region-simplify"):
        run_passes(DEAD, "canonicalize{region-simplify=often}")


def extracts(count):
    type, lines = "vector<2xi8>", []
    for n in range(count):
        lines += [
            f"%v{n + 1} = vector.insert %x, %v{n}[0] : i8 into {type}",
            f"%e{n} = vector.extract %v{n + 1}[1] : i8 from {type}",
            f"vector.print %e{n} : i8",
        ]
    return "\n".join([f"func.func @f(%x: i8, %v0: {type}) {{", *lines, "return }"])


def branches(count):
    blocks = [f'cf.cond_br %c, ^b{n}, ^end\n^b{n}: "a.b"() : () -> ()' for n in range(count)]
    return "\n".join(
        ["func.func @f() { %c = arith.constant true", *blocks, "return ^end: return }"]
    )


@pytest.mark.parametrize("make", [sums, extracts, branches])
def test_work_grows_linearly(make):
    def calls(count):
        return calls_made(canonicalize().run, read(make(count)), ignore_remark)

    assert calls(400) < 2.3 * calls(200)
