"""Verdicts on what mlir-opt makes of its own tests."""

import re
from collections import Counter

import tilewright as tw

from support.ir import upstream
from support.mlir_tests import CORE_REWRITES


def upstream_pairs(root):
    for file in CORE_REWRITES:
        chunks = [
            re.sub(r"(?m)^\s*//.*", "", chunk)
            for _, chunk in file.chunks(root)
            if "expected-error" not in chunk
        ]
        yield from zip(chunks, upstream(chunks, *file.flags.split()), strict=True)


def test_nine_in_ten_of_upstreams_pairs_get_a_verdict_and_none_is_a_false_alarm(mlir_tests):
    # The lower limit only saves time: the loops that reach it run a million times.
    verdicts = [tw.check(*pair, max_steps=100_000) for pair in upstream_pairs(mlir_tests)]
    assert [str(verdict) for verdict in verdicts if verdict.kind == "differs"] == []
    counts = Counter(verdict.kind for verdict in verdicts)
    assert len(verdicts) > 100
    assert counts["undecided"] <= len(verdicts) // 10
