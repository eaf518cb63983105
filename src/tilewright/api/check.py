"""`tw.check`."""

from tilewright.api.arguments import require_positive, require_text
from tilewright.checker.reading import check_sources
from tilewright.checker.trials import Plan
from tilewright.checker.verdicts import Verdict
from tilewright.errors import Error
from tilewright.formats.arrays import is_whole
from tilewright.formats.float_mode import default_float_mode
from tilewright.ir.diagnostics import Source


@default_float_mode()
def check(
    before_text: str,
    after_text: str,
    *,
    seed: int = 0,
    trials: int | None = None,
    alias: bool = False,
    max_steps: int = Plan.max_steps,
    max_memory: int = Plan.max_memory,
) -> Verdict:
    """Run each function of two MLIR texts on the same generated inputs, and compare.

    The result's `kind` is "same", "rounding", "differs" or "undecided", and printing it says why.
    It is `proved` only if a solver has shown "same" for all inputs, and not just for those tried.
    With `alias`, memref arguments may overlap.
    """
    require_text(before_text)
    require_text(after_text)
    plan = checked_plan(seed, trials, alias, max_steps, max_memory)
    sources = Source("<before>", before_text), Source("<after>", after_text)
    return Verdict.of(tuple(check_sources(*sources, plan)))


def checked_plan(
    seed: int, trials: int | None, alias: bool, max_steps: int, max_memory: int
) -> Plan:
    if not is_whole(seed) or seed < 0:
        raise Error(f"seed must be an integer that is not negative, not {seed!r}")
    if trials is not None:
        require_positive(trials=trials)
    require_positive(max_steps=max_steps, max_memory=max_memory)
    return Plan(int(seed), trials and int(trials), bool(alias), int(max_steps), int(max_memory))
