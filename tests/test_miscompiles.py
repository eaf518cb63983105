"""Inputs on which the five core rewrites are easy to get wrong.

Line 1 of each file names its pass. Its comments may hold CHECK lines, and what `@main` must print.
"""

import re

import pytest

from support.ir import file_check, run_passes, upstream
from support.oracles import ROOT, shared
from support.running import printed_by_runner
from support.transfers import accesses_as_transfers

NAMES = sorted(path.name for path in ROOT.parent.glob("shared/miscompiles/*.mlir"))


def source(name):
    return shared(f"miscompiles/{name}").read_text()


def transformed(text):
    name, options = re.match(r"// PASS: -([\w-]+)=?(.*)", text).groups()
    return run_passes(text, f"{name}{{{options}}}" if options else name)


def test_there_are_files():
    assert shared("miscompiles").is_dir() and NAMES


@pytest.mark.parametrize("name", NAMES)
def test_output_is_valid_and_meets_the_check_lines(name):
    text = source(name)
    (verified,) = upstream([transformed(text)])
    assert "func.func @f" in verified
    if "// CHECK" in text:
        file_check(text, verified, reprint=False)


@pytest.mark.parametrize("name", [name for name in NAMES if "@main" in source(name)])
def test_main_prints_the_right_result(name):
    text = source(name)
    expected = re.search(r"[Rr]ight result (\(.*\))\.", text)[1]
    assert printed_by_runner(accesses_as_transfers(transformed(text))).splitlines() == [expected]
