"""Each row of docs/miscompiles.md is true of mlir-opt 22.1.8."""

import re
import shlex
from functools import cache

import pytest

import tilewright as tw

from support.callers import with_main
from support.linalg_runs import TO_LOOPS
from support.oracles import ROOT, mlir_opt
from support.running import printed_by_runner
from support.transfers import accesses_as_transfers

PAGE = (ROOT / "docs/miscompiles.md").read_text()
_ROW = r"(?m)^\| \[(\w+)\]\(\.\./(.*?)\) \| `(.*?)` \| .*? \| (?:`(.*)` \| `(.*)` )?\|"
ROWS = {name: rest for name, *rest in re.findall(_ROW, PAGE)}
CONFIRMED = {name: values for name, (_, _, *values) in ROWS.items() if all(values)}


@cache
def versions(name):
    """Before and after its pass."""
    path, shown_pass, *_ = ROWS[name]
    text = (ROOT / path).read_text()
    flags = re.match("// PASS: (.*)", text)[1]
    assert shown_pass.removeprefix("-") in flags
    return text, mlir_opt(text, "-mlir-print-local-scope", *shlex.split(flags))


def test_the_page_counts_its_rows_and_lists_every_program():
    assert f"these {len(ROWS)} programs" in PAGE and f"The {len(CONFIRMED)} rows" in PAGE
    files = (ROOT / "tests/miscompiles/other_passes").iterdir()
    assert {each.stem for each in files} <= set(ROWS)


@pytest.mark.first_tier("index_cast_*", "peeled_first_*", "packed_splat_*", "tiling_*")
@pytest.mark.parametrize("name", [name for name in ROWS if "other_passes" in ROWS[name][0]])
def test_the_checker_finds_it(name):
    """test_miscompiles.py has the programs for the passes that we have too."""
    assert tw.check(*versions(name)).kind == "differs"


def runnable(name, text):
    """Its functions and globals, with a `@main`, and each symbol given a name of its own."""
    text = re.sub(r"(?s)module attributes \{transform.*transform.yield\s*}\s*}", "", text)
    text = re.sub(r"(?ms)^module \{\n(.*)^}", r"\1", text)
    if arguments := re.search("// ARGUMENTS: (.*)", versions(name)[0]):
        text = with_main(text, arguments[1].split("; "))
    return re.sub(r"@\w+", rf"\g<0>_{name}", accesses_as_transfers(text))


def as_on_the_page(output):
    """mlir-runner prints an index without its sign."""
    signed = re.sub(r"\d{20}", lambda number: str(int(number[0]) - 2**64), output)
    return " ".join(signed.split()).replace("( ", "(").replace(" )", ")").replace("-nan", "nan")


@pytest.mark.exhaustive
@pytest.mark.parametrize("version", [0, 1], ids=["before", "after"])
def test_mlir_runner_prints_what_the_page_shows(version):
    programs = [runnable(name, versions(name)[version]) for name in CONFIRMED]
    calls = [f'vector.print str "next"\ncall @main_{name}() : () -> ()' for name in CONFIRMED]
    text = "\n".join([*programs, "func.func @main() {", *calls, "return", "}"])
    outputs = printed_by_runner(text, passes=["-convert-math-to-funcs", *TO_LOOPS]).split("next")
    found = dict(zip(CONFIRMED, map(as_on_the_page, outputs[1:]), strict=True))
    assert found == {name: values[version] for name, values in CONFIRMED.items()}
    assert all(right != wrong for right, wrong in CONFIRMED.values())
