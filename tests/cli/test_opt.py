import io
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest

from tilewright.cli.opt import main
from tilewright.transforms.catalog import PASSES

from support.ir import upstream
from support.oracles import program, run

TWICE = """func.func @f(%x: i32) -> (i32, i32) {
  %a = arith.addi %x, %x : i32
  %b = arith.addi %x, %x : i32
  return %a, %b : i32, i32
}
"""
INVALID = "func.func @g() {\n  %0 = arith.addi %y, %y : i32\n  return\n}\n"
DECLINED = """func.func @f(%a: vector<[4]xf32>, %h: vector<[4]xf16>) -> vector<[4]x[4]xf32> {
  %e = arith.extf %h : vector<[4]xf16> to vector<[4]xf32>
  %0 = arm_sme.outerproduct %e, %e : vector<[4]xf32>, vector<[4]xf32>
  // expected-remark@below {{}}
  %1 = arm_sme.outerproduct %e, %e kind<sub> acc(%0) : vector<[4]xf32>, vector<[4]xf32>
  return %1 : vector<[4]x[4]xf32>
}
"""


@dataclass
class Result:
    status: int
    out: str
    err: str


@pytest.fixture
def opt(monkeypatch, capsys):
    def opt(text, *arguments):
        data = text.encode() if isinstance(text, str) else text
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return Result(main(list(map(str, arguments))), *capsys.readouterr())

    return opt


@pytest.mark.parametrize(
    "arguments",
    [
        ["-cse"],
        ["--cse", "-"],
        ["-cse", "-cse", "-verify-each=false", "--", "-"],
        ["-pass-pipeline=builtin.module(cse)"],
        ["--pass-pipeline", " builtin.module( func.func( cse{} ) ) "],
        ["-p", "any(any(cse))"],
    ],
)
def test_the_spellings_of_a_pass(opt, arguments):
    result = opt(TWICE, *arguments)
    assert (result.status, result.out.count("arith.addi"), result.err) == (0, 1, "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-csee"], "unknown flag -csee: did you mean -cse?"),
        (["---cse"], "unknown flag"),
        (["-o"], "-o needs a value"),
        (["-remarks=maybe"], "unknown value of -remarks 'maybe'"),
        (["-verify-diagnostics=some"], "all or only-expected"),
        (["-cse=fast"], "cse has no option 'fast'"),
        (["-cse", "-pass-pipeline=builtin.module()"], "can't be used with"),
        (["a.mlir", "b.mlir"], "expected one input file"),
        (["absent.mlir"], "cannot read absent.mlir"),
        (["."], "cannot read ."),
        (["-o", "absent/out.mlir"], "cannot write absent/out.mlir"),
    ],
)
def test_bad_arguments(opt, arguments, message):
    result = opt(TWICE, *arguments)
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert message in result.err


def test_an_error_shows_its_place_and_leaves_the_output_file(opt, tmp_path):
    source, output = tmp_path / "in.mlir", tmp_path / "out.mlir"
    source.write_text(TWICE + "// -----\n" + INVALID)
    output.write_text("earlier")
    result = opt("", source, "-split-input-file", "-o", output)
    assert result.err.splitlines() == [
        f"{source}:8:19: error: use of undeclared SSA value name '%y'",
        "  %0 = arith.addi %y, %y : i32",
        "                  ^",
    ]
    assert (result.status, output.read_text()) == (1, "earlier")


def test_the_output_may_replace_the_input(opt, tmp_path):
    (path := tmp_path / "f.mlir").write_text(TWICE)
    assert opt("", path, "-cse", f"--o={path}") == Result(0, "", "")
    assert path.read_text() == opt(TWICE, "-cse").out


def test_chunks_after_a_failing_one_are_still_printed(opt):
    result = opt("// -----\n".join([INVALID, TWICE, "// only a comment\n"]), "-split-input-file")
    assert result.status == 1
    assert [chunk.count("module") for chunk in result.out.split("// -----\n")] == [0, 1, 1]
    assert opt(f"{TWICE}// cut\n{TWICE}", "-split-input-file=// cut").out.count("@f") == 2


def test_crlf_and_a_byte_order_mark_change_nothing(opt):
    text = f"{TWICE}// -----\n{INVALID}"
    windows = b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    assert opt(windows, "-split-input-file") == opt(text, "-split-input-file")


def test_input_that_is_not_text(opt, tmp_path):
    run("mlir-opt-22", "-emit-bytecode", "-o", tmp_path / "f.mlirbc", stdin=TWICE)
    for data, message in [
        ((tmp_path / "f.mlirbc").read_bytes(), "<stdin>:1:1: error: this is MLIR bytecode"),
        (b"\xef\xbb\xbf\n// caf\xe9\n", "<stdin>:2:7: error: the input is not UTF-8"),
        (TWICE.encode("utf-16"), "<stdin>:1:1: error: the input is not UTF-8"),
    ]:
        result = opt(data)
        assert result.status == 1
        assert result.err.startswith(message)


def test_printing_flags(opt):
    assert '"arith.addi"(%x, %x)' in opt(TWICE, "-mlir-print-op-generic").out
    assert 'i32 loc("<stdin>":2:8)' in opt(TWICE, "-mlir-print-debuginfo").out
    dumps = opt(TWICE, "-p", "builtin.module(func.func(cse),cse)", "-mlir-print-ir-after-all")
    _, function, module = dumps.err.split("// -----// IR Dump After cse //----- //\n")
    assert function.startswith("func.func @f")
    assert upstream([module, dumps.out]) == upstream([TWICE] * 2, "-cse")


def test_unregistered_ops_need_their_flag(opt):
    assert "-allow-unregistered-dialect" in opt('"my.op"() : () -> ()').err
    assert opt('"my.op"() : () -> ()', "-allow-unregistered-dialect").status == 0


def test_remarks_are_located_and_shown_only_on_request(opt):
    fusion = "-arm-sme-outer-product-fusion"
    assert opt(DECLINED, fusion).err == ""
    result = opt(DECLINED, fusion, "--remarks")
    assert result.status == 0
    assert "<stdin>:5:8: remark: " in result.err
    assert opt(DECLINED, fusion, "--remarks", "-verify-diagnostics=only-expected").status == 0


@pytest.mark.parametrize(
    ("text", "problems"),
    [
        ("oops // expected-error {{is unknown}}", []),
        ("// expected-error @+2 {{oops}}\n\noops", []),
        ("oops\n// expected-error@-1 {{oops}}", []),
        ("// expected-error@below {{oops}}\noops", []),
        ("oops\n// expected-error@above {{oops}}", []),
        ("oops // expected-error-re {{op '{{o+.s}}' is}}", []),
        ("oops // expected-error {{o+.s}}", ["unexpected error", "was not produced"]),
        ("oops // expected-warning {{oops}}", ["unexpected error", "expected warning"]),
        ("// expected-error {{oops}}\noops", ["unexpected error", "was not produced"]),
        (
            "// expected-error@below {{oops}}\n// expected-note@below {{why}}\noops",
            ['2:4: error: expected note "why" was not produced'],
        ),
        ("oops // expected-error-re {{{{(}}}}", ["invalid regular expression"]),
    ],
)
def test_verify_diagnostics(opt, text, problems):
    result = opt(text, "-verify-diagnostics")
    errors = [line for line in result.err.splitlines() if line.startswith("<stdin>:")]
    assert (result.status, len(errors)) == (bool(problems), len(problems))
    assert all(problem in error for problem, error in zip(problems, errors, strict=True))


def test_expectations_belong_to_their_chunk(opt):
    text = "// -----\n".join(["// expected-error@+1 {{oops}}\noops\n", TWICE] * 2)
    result = opt(text, "-split-input-file", "-verify-diagnostics")
    assert (result.status, result.out.count("@f"), result.err) == (0, 2, "")


def test_help_and_version(opt):
    text = opt("", "--help").out
    assert all(f"  --{name}\n      " in text for name in PASSES)
    assert "option chipset" in text
    assert opt("", "-version").out.startswith("tilewright-opt ")


def test_a_closed_pipe_is_no_crash():
    reader, writer = os.pipe()
    os.close(reader)
    command = [program("tilewright-opt")]
    result = subprocess.run(command, input=TWICE.encode(), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


NOTED = """
// expected-note@+1 {{prior use here}}
func.func @f(%x: f32) {
  // expected-error@+1 {{use of value '%x' expects different type than prior uses: 'f64' vs 'f32'}}
  %y = arith.negf %x : f64
  return
}
// -----
%a = arith.negf %x : f32  // expected-note {{prior use here}}
%b = arith.negf %x : f64  // expected-error {{'f64' vs 'f32'}}
// -----
%a = arith.negf %x : f32  // expected-note {{previously used here with type 'f32'}}
%x = ub.poison : f64  // expected-error {{definition of SSA value '%x#0' has type 'f64'}}
// -----
%x = ub.poison : f64  // expected-note {{previously defined here}}
%x = ub.poison : f64  // expected-error {{redefinition of SSA value '%x'}}
// -----
func.func private @f()  // expected-note {{see existing symbol definition here}}
func.func private @f()  // expected-error {{redefinition of symbol named 'f'}}
// -----
func.func @f() {
  %a = arith.negf %x : f32  // expected-error {{operand #0 does not dominate this use}}
  %x = ub.poison : f32  // expected-note {{operand defined here}}
  return
}
// -----
%x = ub.poison : f32
func.func @f() {  // expected-note {{required by region isolation constraints}}
  %a = arith.negf %x : f32  // expected-error {{using value defined outside the region}}
  return
}
"""


def test_notes_are_where_mlir_opt_has_them(opt):
    flags = "-split-input-file", "-verify-diagnostics"
    run("mlir-opt-22", *flags, stdin=NOTED)
    result = opt(NOTED, *flags)
    assert (result.status, result.err) == (0, "")
    assert "unexpected note" in opt(NOTED.replace("expected-note", ""), *flags).err
    assert "\n<stdin>:3:14: note: prior use here\n" in opt(NOTED, "-split-input-file").err
