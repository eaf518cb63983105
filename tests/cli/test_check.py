import json
import shlex
import sys
from pathlib import Path

import pytest

from tilewright.cli.opt import main as opt
from tilewright.transforms import catalog
from tilewright.transforms.rewrite import Pass

from support.checking import (
    ADD,
    LEFT_SUM,
    OPAQUE,
    RIGHT_SUM,
    SUBTRACT,
    UNREADABLE,
    check_command,  # noqa: F401
    function,
    mutated,
)
from support.ir import SEPARATOR
from support.oracles import program

SAMPLE = Path(__file__).parent / "difference_v1.json"
INVALID = mutated(ADD, "%a, %b :", "%a, %z :")

# Their results part only where doubling overflows.
THERE_AND_BACK, UNMOVED = (
    function(
        "(%a: f32) -> f32",
        "%one = arith.constant 1.0 : f32",
        "%two = arith.constant 2.0 : f32",
        "%half = arith.constant 0.5 : f32",
        f"%t = arith.mulf %a, {first} : f32",
        f"%r = arith.mulf %t, {last} : f32",
    )
    for first, last in (("%two", "%half"), ("%one", "%one"))
)


@pytest.fixture
def check(check_command):  # noqa: F811
    return check_command


@pytest.mark.parametrize(
    ("before", "after", "flags", "status", "phrase"),
    [
        (ADD, ADD, [], 0, "1 proved for all inputs."),
        (ADD, SUBTRACT, [], 1, "a.mlir:1: @f: differs"),
        (LEFT_SUM, RIGHT_SUM, [], 0, "@f: rounding"),
        (LEFT_SUM, RIGHT_SUM, ["--strict"], 1, "@f: rounding"),
        (THERE_AND_BACK, UNMOVED, [], 3, "too wide"),
        (THERE_AND_BACK, UNMOVED, ["--strict"], 1, "@f: undecided"),
        (UNREADABLE, UNREADABLE, ["--strict"], 3, "@f: undecided"),
        (UNREADABLE, UNREADABLE, [], 3, "a.mlir:2: the interpreter has no meaning"),
        (ADD, INVALID, [], 2, "b.mlir:2:"),
        (ADD, ADD, ["--trials", "1"], 0, "(1 trial)"),
        (ADD, SUBTRACT, ["--max-steps", "1"], 3, "limit of 1 steps"),
        (
            UNREADABLE + SEPARATOR + ADD,
            UNREADABLE + SEPARATOR + SUBTRACT,
            [],
            1,
            "a.mlir:7: @f: differs",
        ),
        (
            UNREADABLE + SEPARATOR + ADD,
            UNREADABLE + SEPARATOR + INVALID,
            [],
            2,
            "1 invalid, 1 undecided",
        ),
        (SEPARATOR + ADD, "module {}" + SEPARATOR + ADD, [], 0, "1 same;"),
    ],
)
def test_exit_status(check, before, after, flags, status, phrase):
    found, out, err = check("a.mlir", "b.mlir", *flags, a=before, b=after)
    assert found == status
    assert phrase in out + err


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ([], "give the two files"),
        (["a.mlir"], "give the two files"),
        (["--tool", "cat"], "give the two files"),
        (["a.mlir", "absent.mlir"], "cannot read absent.mlir"),
        (["-", "-"], "only one"),
        (["a.mlir", "--tool", ""], "is empty"),
        (["a.mlir", "--tool", "cat '"], "no closing quotation"),
        (["a.mlir", "--tool", "./absent-opt"], "no such program"),
        (["--replay", "absent.json"], "cannot read absent.json"),
        (["--replay", "a.mlir"], "not valid JSON"),
        (["a.mlir", "--replay", SAMPLE], "--replay goes alone"),
        (["a.mlir", "a.mlir", "--replay", SAMPLE], "another signature"),
    ],
)
def test_bad_usage(check, arguments, phrase):
    status, _, err = check(*arguments, a=ADD)
    assert status == 2
    assert phrase in err


def test_json(check):
    status, out, _ = check("a.mlir", "b.mlir", "--json", a="\n" + ADD, b=SUBTRACT)
    report = json.loads(out)
    (result,) = report.pop("results")
    assert (status, report) == (1, {"version": 1, "kind": "differs", "trials": result["trials"]})
    assert result == {
        "file": "a.mlir",
        "line": 2,
        "function": "@f",
        "kind": "differs",
        "reason": "result #0 is 1.0 before, and -1.0 after",
        "trials": result["trials"],
        "discarded": 0,
        "input": ["%arg0 = 0.0 : f32", "%arg1 = 1.0 : f32"],
    }


def details(out):
    """Those that concern the input which is shown."""
    return [line for line in out.splitlines() if line.startswith("  ") and "another" not in line]


@pytest.mark.parametrize(("before", "after"), [(ADD, SUBTRACT), (LEFT_SUM, RIGHT_SUM)])
def test_a_saved_mismatch_replays(check, before, after):
    files = "a.mlir", "b.mlir"
    status, out, _ = check(*files, "--save", "d.json", a=before, b=after)
    for arguments in files, ():
        again, replayed, _ = check(*arguments, "--replay", "d.json")
        assert (again, details(replayed)) == (status, details(out))
    assert check(*files, "--replay", "d.json", "--strict", b=before)[0] == 0


def test_nothing_is_saved_without_a_mismatch(check):
    status, _, err = check("a.mlir", "a.mlir", "--save", "d.json", a=ADD)
    assert (status, Path("d.json").exists()) == (0, False)
    assert "no difference to save" in err


def test_version_1_stays_readable(check):
    status, out, _ = check("--replay", SAMPLE)
    assert status == 1
    assert json.loads(SAMPLE.read_text())["reason"] in out


def damaged_copies(record):
    """With each part left out, or replaced by something that can't be right."""
    parts = record.items() if isinstance(record, dict) else enumerate(record)
    for key, value in parts:
        if key in ("verdict", "reason"):
            continue  # only for people to read
        nested = damaged_copies(value) if isinstance(value, dict | list) else []
        for wrong in (1.5, *nested, *([] if key in ("first_line", "name") else [-(2**70)])):
            copy = record.copy()
            copy[key] = wrong
            yield copy
        if isinstance(record, dict):
            yield {name: each for name, each in record.items() if name != key}


def test_a_damaged_file_is_a_clear_error(check):
    text = SAMPLE.read_text()
    texts = [
        text[:-40],
        "[]",
        mutated(text, '"data": "e', '"data": "A'),
        mutated(text, '"offset": ', '"offset": 9'),
    ]
    for each in texts + [json.dumps(copy) for copy in damaged_copies(json.loads(text))]:
        Path("d.json").write_text(each)
        status, _, err = check("--replay", "d.json")
        assert (status, err[:14]) == (2, "error: d.json ")
    Path("d.json").write_text(mutated(text, '"version": 1', '"version": 2'))
    assert "has version 2" in check("--replay", "d.json")[2]


def python(code):
    return shlex.join([sys.executable, "-S", "-c", f"import os, sys, time; {code}"])


@pytest.mark.parametrize(
    ("tool", "status", "phrase"),
    [
        ("cat", 0, "@f: same"),
        ("sed 's/arith.addf/arith.subf/'", 1, "@f: differs"),
        ("sed s/arith.addf/tosa.add/", 3, "no meaning for tosa.add"),
        ("sed s/return/retrun/", 1, "output is invalid IR"),
        ("true", 3, "AFTER does not define it"),
        (python("sys.exit('<stdin>:2:1: no')"), 1, "failed with exit status 1\n  a.mlir:2:1: no"),
        (python("os.kill(os.getpid(), 9)"), 1, "crashed: Killed"),
        (python("os.write(1, bytes([255]))"), 1, "not UTF-8"),
        (python("time.sleep(30)"), 1, "no answer in 1 s"),
    ],
)
def test_tool(check, tool, status, phrase):
    found, out, _ = check(
        "a.mlir", "--tool", tool, "--timeout", 1 if "sleep" in tool else 60, a=ADD
    )
    assert found == status
    assert phrase in out


def test_one_bad_chunk_or_file_hides_no_other(check):
    chunks = ["// RUN: nothing", "// expected-error@+2 {{}}\n" + INVALID, INVALID, ADD]
    arguments = "absent.mlir", "a.mlir", "--tool", "sed s/addf/subf/", "--save", "d.json"
    status, out, err = check(*arguments, a=SEPARATOR.join(chunks))
    assert status == 1
    assert "a.mlir:3: skipped" in out
    assert "a.mlir:11:" in err
    assert "a.mlir:16: @f: differs" in out
    assert "1 differs, 2 invalid, 1 skipped" in out
    assert "a.mlir:16: @f: differs" in check("--replay", "d.json")[1]


def test_a_file_of_which_nothing_ran_is_undecided(check):
    for text in "", "// expected-error@+2 {{}}\n" + INVALID:
        assert check("a.mlir", "--tool", "cat", a=text)[0] == 3


def test_a_real_tool_reports_the_lines_of_the_file(check):
    tool = program("mlir-opt-22") + " -canonicalize"
    status, out, _ = check(
        "a.mlir", "--tool", tool, a=ADD + SEPARATOR + OPAQUE.replace("test.", "other.")
    )
    assert status == 1
    assert "a.mlir:1: @f: same" in out
    assert "a.mlir:8:" in out  # mlir-opt refuses the unregistered op


@pytest.fixture
def swapping_pass(monkeypatch, tmp_path):
    """A pass `swap`, which takes every binary op to be commutative."""

    def swap(root, remark):
        for op in root.walk():
            if op.name.startswith("arith.") and len(op.operands) == 2:
                op.operands = op.operands[::-1]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(catalog.PASSES, "swap", None)
    real = catalog.create_pass
    for module in "cli.opt.flags", "transforms.pipeline":
        monkeypatch.setattr(
            f"tilewright.{module}.create_pass",
            lambda name, options: Pass(name, swap) if name == "swap" else real(name, options),
        )


@pytest.mark.usefixtures("swapping_pass")
@pytest.mark.parametrize(
    "passes", [["-cse", "-swap", "-swap"], ["-p", "builtin.module(func.func(cse, swap, swap))"]]
)
def test_check_each_names_the_first_pass_that_changes_meaning(passes, capsys):
    Path("a.mlir").write_text(mutated(ADD, "@f", "@fine") + SUBTRACT)
    assert opt(["a.mlir", *passes]) == 0
    assert opt(["a.mlir", *passes, "--check-each", "-o", "out.mlir"]) == 1
    assert "a.mlir:5:1: error: swap changed the meaning of @f: differs" in capsys.readouterr().err
    assert not Path("out.mlir").exists()


@pytest.mark.usefixtures("swapping_pass")
def test_check_each_warns_only_of_changed_functions_that_it_cannot_run(capsys):
    changed = function(
        "(%a: f32, %b: f32)", "%s = arith.subf %a, %b : f32", '"tosa.use"(%s) : (f32) -> ()'
    )
    Path("a.mlir").write_text(
        mutated(ADD, "@f", "@fine") + mutated(OPAQUE, "@f", "@kept") + changed
    )
    assert opt(["a.mlir", "-allow-unregistered-dialect", "-swap", "--check-each"]) == 0
    out, err = capsys.readouterr()
    assert "@fine" in out
    assert err.count("warning") == 1
    assert "a.mlir:9:1: warning: after swap, @f: undecided" in err
