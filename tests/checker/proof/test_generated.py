"""Generated programs and their mutants never get a proof that the interpreter contradicts."""

from collections import Counter

import pytest

from support.proving import outcome, pairs

SPURIOUS = "the solver found a difference that the interpreter does not show"


@pytest.mark.first_tier("integers-12-*")
@pytest.mark.parametrize(
    ("name", "count", "seed"),
    [("integers", 12, 0), ("integers", 30, 1), ("views", 14, 0), ("scales", 6, 0)],
)
def test_no_proof_is_contradicted(name, count, seed):
    outcomes = Counter(outcome(*each) for each in pairs(name, count, seed))
    assert outcomes["proved"] >= outcomes.total() / 4, outcomes
    if name != "scales":  # whose floats are unknown functions
        assert outcomes["differs"] >= outcomes.total() / 8, outcomes
    if name == "integers":  # here the model is exact, so each counterexample is real
        assert not outcomes[SPURIOUS], outcomes
