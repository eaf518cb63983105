"""Commands whose output, temporary folder or file names are not as they should be."""

import io
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import tilewright as tw
from tilewright.cli import opt

from support.running import main

PRINTS = main('vector.print str "hello"')
NOT_UTF_8 = os.fsdecode(b"caf\xe9.mlir")
COMMANDS = ["--help", "run --help", "run a.mlir", "run a.mlir --jit", "check a.mlir a.mlir"]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and any bytes")


@pytest.fixture(autouse=True)
def program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.mlir").write_text(PRINTS)


def full():
    return io.TextIOWrapper(Path("/dev/full").open("wb"))


@pytest.mark.parametrize("arguments", COMMANDS)
@pytest.mark.parametrize("stream, cause", [(full, "No space left"), (lambda: None, "it is closed")])
def test_output_that_cannot_be_written(command, monkeypatch, arguments, stream, cause):
    monkeypatch.setattr(sys, "stdout", stream())
    status, _, errors = command(*arguments.split())
    assert status == 2
    assert errors.startswith(f"error: cannot write to standard output: {cause}")


@pytest.mark.parametrize(
    "line, status",
    [
        ("tilewright run a.mlir --jit >&-", 2),
        ("tilewright run a.mlir >/dev/full 2>/dev/full", 2),
        ("tilewright run absent.mlir 2>&-", 2),
        ("tilewright-opt a.mlir >/dev/full 2>/dev/full", 1),
        ("tilewright compile a.mlir --emit asm -o a.s <&- >&- 2>&-", 0),
    ],
)
def test_the_exit_status_holds_in_a_real_process(line, status):
    result = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (status, "")
    assert "Traceback" not in result.stderr


def test_interpreting_needs_no_standard_output(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    assert tw.run("func.func @main(%x: i8) -> i8 { vector.print %x : i8  return %x : i8 }", 3) == 3


def test_compiling_and_running_write_no_temporary_file():
    limited = f"ulimit -f 0; {shlex.join(['tilewright', 'run', 'a.mlir', '--jit'])}"
    assert subprocess.check_output(limited, shell=True) == b"hello"


def test_linking_says_that_it_has_no_temporary_folder(command, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/dev/full")
    Path("a.mlir").write_text(main(""))
    status, _, errors = command("compile", "a.mlir", "--target=gfx942", "--emit=hsaco", "-o", "a")
    assert status == 2
    assert errors.startswith("error: cannot link in the temporary folder: ")


@pytest.mark.parametrize(
    "arguments",
    [["check", "--tool", "sed s/never/other/"], ["run"], ["run", "--jit"]],
    ids=" ".join,
)
def test_a_file_name_that_is_not_utf_8(command, arguments):
    Path(NOT_UTF_8).write_text(main('%no = arith.constant false  cf.assert %no, "never"'))
    _, output, errors = command(*arguments, NOT_UTF_8)
    assert re.search(r"caf\\udce9\.mlir:3\b.*: never", output + errors)


def test_such_a_name_in_printed_locations(capsys):
    Path(NOT_UTF_8).write_text(PRINTS)
    assert opt.main([NOT_UTF_8, "--mlir-print-debuginfo"]) == 0
    assert r'loc("caf\\udce9.mlir"' in capsys.readouterr().out
