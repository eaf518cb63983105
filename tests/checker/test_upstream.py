"""Verdicts on what mlir-opt makes of its own tests, and of the inputs that it miscompiles."""

import csv
import re
from collections import Counter

import tilewright as tw

from support.ir import upstream
from support.oracles import mlir_opt, shared


def upstream_pairs():
    for row in csv.DictReader(
        shared("upstream/cases.tsv").read_text().splitlines(), delimiter="\t"
    ):
        if row["suite"] == "passes":
            chunks = re.split(r"(?m)^// -----$", shared(f"upstream/{row['file']}").read_text())
            chunks = [
                re.sub(r"(?m)^\s*//.*", "", chunk)
                for chunk in chunks
                if re.search(r"(?m)^\s*func\.func", chunk)
                and re.search(row["only"], chunk)
                and "expected-error" not in chunk
            ]
            yield from zip(chunks, upstream(chunks, *row["arguments"].split()), strict=True)


def test_nine_in_ten_of_upstreams_pairs_get_a_verdict_and_none_is_a_false_alarm():
    # The lower limit only saves time: the loops that reach it run a million times.
    verdicts = [tw.check(*pair, max_steps=100_000) for pair in upstream_pairs()]
    assert [str(verdict) for verdict in verdicts if verdict.kind == "differs"] == []
    counts = Counter(verdict.kind for verdict in verdicts)
    assert len(verdicts) > 100
    assert counts["undecided"] <= len(verdicts) // 10


def test_miscompiles_are_caught():
    allowed = {"wrong": ["differs"], "reorders": ["rounding"], "correct": ["same", "rounding"]}
    judged = 0
    for path in sorted(shared("miscompiles").glob("*.mlir")):
        text = path.read_text()
        flag, outcome = (line.split(": ")[1] for line in text.splitlines()[:2])
        if outcome != "fails":
            verdict = tw.check(text, mlir_opt(text, flag))
            # Its results part only by a NaN, which is not rounding.
            kinds = ["undecided"] if path.stem == "sme_masked_inf_becomes_nan" else allowed[outcome]
            assert verdict.kind in kinds, f"{path.name}\n{verdict}"
            judged += 1
    assert judged > 20
