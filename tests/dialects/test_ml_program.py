"""The global that torch-mlir writes beside a model's functions."""

import numpy as np

import tilewright as tw
from tilewright.cli.opt import main

from support.ir import upstream

TEXT = """
ml_program.global private mutable @global_seed(dense<0> : tensor<i64>) : tensor<i64>
ml_program.global public mutable @state : tensor<?xi32> {note}
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = arith.addf %x, %x : tensor<2xf32>
  return %y : tensor<2xf32>
}"""


def test_it_is_printed_back(tmp_path):
    (given := tmp_path / "in.mlir").write_text(TEXT)
    printed = tmp_path / "out.mlir"
    assert main([str(given), "-o", str(printed)]) == 0
    ours, theirs = upstream([printed.read_text(), TEXT])
    assert ours == theirs


def test_the_functions_beside_it_run():
    x = np.float32([1, 2])
    assert tw.run(TEXT, x).tolist() == tw.compile(TEXT)(x).tolist() == [2, 4]
    assert tw.check(TEXT, TEXT.replace("addf", "mulf")).kind == "differs"
