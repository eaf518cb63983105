"""Mutated IR gives a result or a `tw.Error`. `seeds.mlir` has a program for each kind of op."""

import pytest

import tilewright as tw
from tilewright.ir.registry import dialect_names

from support.fuzzing import TESTS, chunks, fuzz
from support.ir import read

SEEDS = chunks(TESTS / "fuzzing/seeds.mlir")
PROGRAMS = chunks(*sorted(TESTS.glob("transforms/found/*.mlir")))


def test_every_dialect_has_a_seed():
    found = {op.name.partition(".")[0] for text in SEEDS for op in read(text).walk()}
    assert found >= set(dialect_names())


@pytest.mark.parametrize("texts", [SEEDS, PROGRAMS], ids=["ops", "programs"])
def test_mutants(texts):
    outcomes = set()
    for text, outcome in fuzz(texts, range(len(texts))):
        if isinstance(outcome, BaseException):
            raise AssertionError(ascii(text)) from outcome
        outcomes.add(outcome)
    assert outcomes == {"valid", "refused"}


TOKEN = "!nvgpu.device.async.token"
GIVES = f"func.func @g() -> {TOKEN} {{ %t = nvgpu.device_async_create_group return %t : {TOKEN} }}"


@pytest.mark.parametrize(
    "text",
    [
        GIVES,
        f"func.func @f(%t: {TOKEN}) {{ return }}",
        f"func.func @f() {{ call @g() : () -> {TOKEN} return }} {GIVES}",
    ],
)
def test_a_token_in_a_signature_is_refused(text):
    with pytest.raises(tw.Error, match="cannot be passed to a function or returned"):
        tw.compile(text, target="sm_80").emit("llvm")
