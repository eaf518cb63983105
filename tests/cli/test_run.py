import io
import sys

import pytest

PROGRAM = """func.func @main() -> (f32, i32) {
  %v = vector.vscale
  vector.print %v : index
  %a = arith.constant 1.5 : f32
  %b = arith.constant -2 : i32
  return %a, %b : f32, i32
}
func.func @fails() {
  vector.print str "before"
  ub.unreachable
}
func.func @takes(%a: i8) { return }
"""


@pytest.fixture
def run(command, monkeypatch, tmp_path):
    (tmp_path / "p.mlir").write_text(PROGRAM)

    def run(arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return command("run", *arguments.split())

    return run


def test_it_shows_what_is_printed_and_returned(run):
    assert run("p.mlir --vscale 4") == (0, "4\n1.5\n-2\n", "")
    assert run("-", PROGRAM.encode("utf-8-sig")) == (0, "1\n1.5\n-2\n", "")


def test_output_comes_before_a_located_error(run):
    error = "p.mlir:10:3: error: this unreachable op was reached\n  ub.unreachable\n  ^\n"
    assert run("p.mlir --entry fails") == (2, "before", error)


@pytest.mark.parametrize(
    ("arguments", "stdin", "start"),
    [
        ("p.mlir --entry takes", b"", "error: @takes takes arguments"),
        ("p.mlir --entry none", b"", "error: the program defines no function @none"),
        ("p.mlir --numerics x", b"", "error: unknown numerics"),
        ("p.mlir --max-steps 3", b"", "p.mlir:2:8: error: the program ran past the limit of 3"),
        ("absent.mlir", b"", "error: cannot read absent.mlir"),
        ("-", b"func.func", "<stdin>:1:10: error: "),
        ("-", b"\xff", "<stdin>:1:1: error: the input is not UTF-8"),
    ],
)
def test_bad_input_exits_with_2(run, arguments, stdin, start):
    status, _, error = run(arguments, stdin)
    assert status == 2
    assert error.startswith(start)
