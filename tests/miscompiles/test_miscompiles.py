"""Inputs on which the five core rewrites are easy to get wrong.

Line 1 of each file names its pass. Line 2 says what mlir-opt 22.1.8 does with it: it gives a
`wrong` result, `fails` (a crash or invalid IR), `reorders` (rounding or NaN only), or is `correct`.
Other comments may hold CHECK lines, and what `@main` must print.
"""

import re
from pathlib import Path

import pytest

import tilewright as tw

from support.ir import file_check, run_passes, upstream
from support.oracles import mlir_opt
from support.running import printed_by_runner
from support.transfers import accesses_as_transfers

SOURCES = {path.stem: path.read_text() for path in sorted(Path(__file__).parent.glob("*.mlir"))}
RIGHT_VERDICTS = {"wrong": ["differs"], "reorders": ["rounding"], "correct": ["same", "rounding"]}
# Fusion, as MLIR defines it, turns a masked-off infinity into NaN: neither `same` nor `rounding`.
CHANGES_NANS = "sme_masked_inf_becomes_nan"


def header(name, key):
    return re.search(rf"// {key}: (.*)", SOURCES[name])[1]


def transformed(name):
    pass_name, _, options = header(name, "PASS").removeprefix("-").partition("=")
    return run_passes(SOURCES[name], f"{pass_name}{{{options}}}" if options else pass_name)


def test_there_are_files_of_every_kind():
    assert {header(name, "MLIR-22") for name in SOURCES} == {*RIGHT_VERDICTS, "fails"}


@pytest.mark.parametrize("name", SOURCES)
def test_output_is_valid_and_meets_the_check_lines(name):
    (verified,) = upstream([transformed(name)])
    assert "func.func @f" in verified
    if "// CHECK" in SOURCES[name]:
        file_check(SOURCES[name], verified, reprint=False)


@pytest.mark.first_tier("fold_*", "pack_*", "ext_*", "const_*", "gpu_loop_*", "sme_fusion_*")
@pytest.mark.parametrize("name", [name for name in SOURCES if name != CHANGES_NANS])
def test_output_keeps_the_meaning(name):
    verdict = tw.check(SOURCES[name], transformed(name))
    assert verdict.kind in RIGHT_VERDICTS["correct"], verdict


@pytest.mark.parametrize("name", [name for name in SOURCES if "@main" in SOURCES[name]])
def test_main_prints_the_right_result(name):
    expected = re.search(r"[Rr]ight result (\(.*\))\.", SOURCES[name])[1]
    assert printed_by_runner(accesses_as_transfers(transformed(name))).splitlines() == [expected]


@pytest.mark.first_tier("fold_*", "ext_*", "pack_insert_*", "gpu_loop_*", "sme_masked_*")
@pytest.mark.parametrize("name", [name for name in SOURCES if header(name, "MLIR-22") != "fails"])
def test_the_verdict_on_mlir_opts_output(name):
    verdict = tw.check(SOURCES[name], mlir_opt(SOURCES[name], header(name, "PASS")))
    kinds = ["undecided"] if name == CHANGES_NANS else RIGHT_VERDICTS[header(name, "MLIR-22")]
    assert verdict.kind in kinds, verdict


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [n for n in SOURCES if header(n, "MLIR-22") == "reorders"])
def test_strict_counts_a_reordering_as_a_difference(command, name):
    Path("before.mlir").write_text(SOURCES[name])
    Path("after.mlir").write_text(mlir_opt(SOURCES[name], header(name, "PASS")))
    assert command("check", "before.mlir", "after.mlir", "--strict")[0] == 1
