"""The two tiers of tests. `make test` leaves out those marked `exhaustive`, and CI runs all.

The first tier touches every target, format and mechanism. The second holds the rest of each matrix.

    @pytest.mark.exhaustive                        # the whole test is in the second tier
    @pytest.mark.first_tier("sm_80-f16", "*-i8")   # all its cases are, but for those with these ids
"""

from fnmatch import fnmatchcase

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "exhaustive: in the second tier, which `make test` omits")
    config.addinivalue_line("markers", "first_tier(*ids): the test's other cases are exhaustive")


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem():
    cases = yield
    if isinstance(cases, list) and cases and (mark := cases[0].get_closest_marker("first_tier")):
        kept = {case for pattern in mark.args for case in _matching(cases, pattern)}
        for case in set(cases) - kept:
            case.add_marker("exhaustive")
    return cases


def _matching(cases, pattern):
    """A pattern that no longer matches would silently take a test out of the first tier."""
    found = [case for case in cases if fnmatchcase(case.callspec.id, pattern)]
    assert found, f"{cases[0].originalname} has no case with the id {pattern!r}"
    return found
