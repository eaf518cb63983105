"""How work grows with the input, counted in calls, which a busy machine does not change."""

import cProfile
import pstats


def calls_made(function, *arguments):
    with cProfile.Profile() as profile:
        function(*arguments)
    return pstats.Stats(profile).total_calls
