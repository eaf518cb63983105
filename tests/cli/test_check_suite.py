"""`tilewright check --run-lines`."""
# ruff: noqa: F811

import json
import shlex
import sys
from pathlib import Path

import pytest

from tilewright.cli.check.run_lines import Unusable, listed_passes, require_safe_script, runs_of
from tilewright.cli.opt import main as opt
from tilewright.ir.diagnostics import Source

from support.checking import ADD, check_command  # noqa: F401
from support.ir import SEPARATOR
from support.oracles import ROOT, program, run

PADDED_READ = (ROOT / "examples/padded_read.mlir").read_text()
PASSES = {"a", "b", "snapshot-op-locations", "transform-preload-library"}


def runs(*lines, name="test.mlir"):
    text = "".join(f"// {line if 'DEFINE' in line else f'RUN: {line}'}\n" for line in lines)
    return [str(each) for each in runs_of(Source(name, text), PASSES)]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["mlir-opt %s -a --b='x=1 y' 2>&1 | FileCheck %s"], ["--a '--b=x=1 y'"]),
        (["mlir-opt -a \\", "  -b < %s > %t"], ["--a --b"]),
        (["mlir-opt %s -a -verify-diagnostics", "iree-opt -a %s -o %t"], ["--a"]),
        (["mlir-opt %s | mlir-opt -a|mlir-opt -b | rm x | mlir-opt -a"], ["--a | --b"]),
        (["rm x; mlir-opt %s -a && mlir-opt %s -b -o=x"], ["--a", "--b"]),
        (["mlir-opt %s -p 'builtin.module(a)'"], ["'--pass-pipeline=builtin.module(a)'"]),
        (["DEFINE: %{p} = -a", "DEFINE: %{opt} = mlir-opt %s %{p}", "%{opt}"], ["--a"]),
        (["DEFINE: %{p} = -a", "REDEFINE: %{p} = -b", "mlir-opt %s %{p}"], ["--b"]),
        (["mlir-opt %s -a -mlir-generate-reproducer=x -mlir-print-ir-tree-dir=y"], ["--a"]),
    ],
)
def test_only_the_passes_are_taken(lines, expected):
    assert runs(*lines) == expected


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("mlir-opt %s | FileCheck %s", "no RUN line gives"),
        ("not mlir-opt %s -a", "no RUN line gives"),
        ("mlir-opt %t -a", "no RUN line gives"),
        ("mlir-opt %s -a='", "cannot be split"),
        ("mlir-opt %s -a @flags", "also gives the tool '@flags'"),
        ("mlir-opt %s -a --load-pass-plugin=x.so", "-load-pass-plugin is not among"),
        ("mlir-opt %s -a -log-actions-to=x", "-log-actions-to is not among"),
        ("mlir-opt %s -snapshot-op-locations", "may write files"),
        ("mlir-opt %s -p 'any(inline{default-pipeline=snapshot-op-locations})'", "may write files"),
        ("mlir-opt %s -a=dump-file=x", "may write files"),
        ("mlir-opt %s -a=to=../x", "names another file"),
        ("mlir-opt %s -transform-preload-library=transform-library-paths=x", "names another file"),
    ],
)
def test_other_lines_are_left_out_with_a_reason(line, reason):
    (found,) = runs(line)
    assert reason in found


def test_a_script_may_not_run_such_a_pass_either(tmp_path):
    script = 'transform.apply_registered_pass "{}" to %root'
    require_safe_script(script.format("cse"))
    with pytest.raises(Unusable):
        require_safe_script(script.format(r"\73napshot-op-locations"))
    line = "mlir-opt %s -transform-preload-library=transform-library-paths=%p/lib.mlir"
    for name, expected in ("cse", f'="{tmp_path}/lib.mlir"'), ("gpu-module-to-binary", "may write"):
        (tmp_path / "lib.mlir").write_text(script.format(name))
        assert expected in runs(line, name=str(tmp_path / "test.mlir"))[0]


def test_the_passes_of_both_tools_are_found(capsys):
    opt(["--help"])
    for help in capsys.readouterr().out, run("mlir-opt-22", "--help"):
        passes = listed_passes(help)
        assert {"canonicalize", "cse", "fold-memref-alias-ops"} <= passes
        assert not {"o", "help", "top-down", "load-pass-plugin", "irdl-file", "remarks"} & passes


@pytest.fixture
def suite(tmp_path):
    program("mlir-opt-22")
    heading = "// RUN: touch ran; mlir-opt %s -split-input-file -{} -o made | tee ran\n"
    files = {
        "a.mlir": heading.format("fold-memref-alias-ops") + SEPARATOR.join([ADD, PADDED_READ]),
        "b/c.mlir": heading.format("canonicalize") + heading.format("cse") + ADD,
        "b/d.mlir": ADD,
    }
    for name, text in files.items():
        (path := tmp_path / "suite" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace("\n", "\r\n"))


def test_a_folder_is_checked_in_place(check_command, suite, tmp_path):
    before = sorted(tmp_path.rglob("*"))
    status, output, errors = check_command("suite", "--run-lines", "--jobs=1", "--trials=8")
    assert (status, errors) == (1, "")
    assert "\n  suite/a.mlir:9: differs under --fold-memref-alias-ops\n" in output
    assert output.splitlines()[-1].startswith("1 differs, 3 same, 1 skipped;")
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.exhaustive
def test_workers_give_the_same_report(check_command, suite):
    alone, together = (
        check_command("suite", "--run-lines", "--json", f"--jobs={n}", "--trials=8", "--save=saved")
        for n in (1, 2)
    )
    assert alone == together
    assert json.loads(alone[1])["results"][2]["passes"] == "--canonicalize"
    assert check_command("--replay", "saved")[0] == 1


def test_what_only_the_tool_can_read_is_undecided(check_command):
    program("mlir-opt-22")
    files = {
        "chatty": f"// RUN: mlir-opt %s -test-print-defuse\n{ADD}",
        "broken": f"// RUN: mlir-opt %s -cse\n{ADD[:-3]}",
    }
    status, output, errors = check_command(
        "chatty.mlir", "broken.mlir", "--run-lines", "--jobs=1", **files
    )
    assert status == 2 and "cannot read the tool's output" in output
    assert errors.startswith("broken.mlir:")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs some files or folders"),
        ([".", "--tool=tilewright-opt"], "holds no .mlir file"),
        ([".", "--tool", shlex.join([sys.executable, "-c", ""])], "lists no passes"),
        ([".", "--reduce"], "only one of"),
    ],
)
def test_bad_arguments(check_command, arguments, message):
    status, _, errors = check_command("--run-lines", *arguments)
    assert status == 2 and message in errors
    assert not list(Path().iterdir())


def test_a_bug_in_the_checker_costs_only_its_chunk(check_command, suite, monkeypatch):
    monkeypatch.setattr("tilewright.cli.check.cases.check_modules", lambda *_: 1 // 0)
    status, output, _ = check_command("suite/b", "--run-lines", "--jobs=1")
    assert status == 3 and output.count("ZeroDivisionError") == 2
