"""The check of one function: trial after trial, until a difference or enough agreement."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, takewhile
from zlib import crc32

import numpy as np
from xdsl.ir import Operation

from tilewright.checker.comparison import Gravity, Mismatch, compare, far_from_exact
from tilewright.checker.coverage import Coverage
from tilewright.checker.execution import Run, Version
from tilewright.checker.extremes import Domain, LargeSizes, each_small_value
from tilewright.checker.fillings import exact_variants, fillings
from tilewright.checker.globals import state_of
from tilewright.checker.inputs import Inputs
from tilewright.checker.numbers import Flavour
from tilewright.checker.search import Search, Trial
from tilewright.checker.shrinking import shrink
from tilewright.checker.space import Filling, Space
from tilewright.checker.uses import inspects_floats
from tilewright.checker.verdicts import Finding, Judgement
from tilewright.interpreter.calling import located_at
from tilewright.interpreter.core.faults import LimitReached
from tilewright.interpreter.core.options import Options

USUAL_TRIALS, FEWEST_TRIALS = 64, 5
# In steps. Past this, a function gets no more trials than the fewest, unless a number was given.
_WORK = 250_000
_MOST_WORK, _FEWEST_SLOW_TRIALS = 4 * _WORK, 3  # past this, those of each of the first flavours
_SHRINKING_RUNS = 120
_TOO_WIDE = "the bound on rounding is too wide here to rule out a miscompile"
# On these, rounding seldom tips a comparison or leaves a value without any bound.
_ORDINARY = Flavour.TINY, Flavour.WHOLE, Flavour.GENERAL, Flavour.POSITIVE, Flavour.NEAR_ONE


@dataclass(frozen=True)
class Plan:
    seed: int = 0
    trials: int | None = None
    alias: bool = False
    max_steps: int = 1_000_000
    max_memory: int = Options.max_memory
    prove: bool = True  # ask the solver where trials show no difference

    @property
    def options(self) -> Options:
        return Options(max_steps=self.max_steps, max_memory=self.max_memory, bound_rounding=True)


def _is_ordinary(trial: Trial) -> bool:
    filling = trial.filling
    return filling.flavour in _ORDINARY and filling.value is None and not filling.given


class _Undecided(Exception):
    pass


class _Endless(_Undecided):
    """A limit was reached, though not by BEFORE as it first ran."""


def replay(name: str, before: Version, after: Version, plan: Plan, inputs: Inputs) -> Finding:
    first = Run(before, inputs, plan.options)
    first.refuse_if_all_undefined()
    if first.error is not None:
        return Finding(name, "undecided", f"BEFORE: {first.error_text()}", 0, 1, inputs)
    second = first.counterpart(after, plan.options)
    if second.gave_up:
        return Finding(name, "undecided", f"AFTER: {second.error_text()}", 0, 0, inputs)
    with located_at(before.function):
        mismatch = compare(first, second)
    if mismatch is None and second.error is not None:
        return Finding(name, "undecided", f"AFTER: {second.error_text()}", 0, 1, inputs)
    if mismatch is None:
        return Finding(name, "same", trials=1)
    if mismatch.excuse:
        return Finding(name, "undecided", f"{mismatch.excuse}\n{mismatch.text}", 1, 0, inputs)
    if Gravity.ROUNDING < mismatch.gravity < Gravity.DIFFERENT:
        return Finding(name, "undecided", f"{mismatch.text}\n{_TOO_WIDE}", 1, 0, inputs)
    kind: Judgement = "differs" if mismatch.gravity >= Gravity.DIFFERENT else "rounding"
    return Finding(name, kind, mismatch.text, 1, 0, inputs)


class Check:
    def __init__(
        self,
        name: str,
        before: Version,
        after: Version,
        plan: Plan,
        coverage: Coverage,
        ran: set[Operation],
        *,
        unchanged: bool,
    ) -> None:
        """Adds to `ran` the ops of each valid trial."""
        # Where nothing can differ, trials are only worth their time while they are quick.
        self.budget = _WORK // 16 if unchanged else _WORK
        self.unchanged = unchanged
        self.name, self.before, self.after, self.plan = name, before, after, plan
        self.coverage, self.ran = coverage, ran
        self.seed = plan.seed, crc32(name.encode())
        state = state_of(before.function, before.symbols, after.symbols)
        self.space = Space(before.function, after.function, state, alias=plan.alias)
        # Bounds on rounding are slow, and play no part until some floats differ.
        options = replace(plan.options, bound_rounding=False)
        if unchanged and plan.trials is None:
            options = replace(options, max_steps=min(plan.max_steps, self.budget))
        self.search = Search(before, self.space, np.random.default_rng(self.seed), options)
        self.caveat = ""
        self.first: Trial | None = None
        self.valid = 0  # counts an input each time that it comes up
        self.seen: set[bytes] = set()
        self.after_work = 0
        self.has_lost_barriers = False
        self.computes = inspects_floats(before.function) or inspects_floats(after.function)
        self.has_sought_exact = False
        self.unsettled: tuple[Trial, Mismatch] | None = None  # no exact input could stand in for it

    def finding(self) -> Finding:
        try:
            return self._judged()
        except _Undecided as reason:
            return self._found("undecided", str(reason))

    def _judged(self) -> Finding:
        mismatches: dict[Gravity, tuple[Trial, Mismatch]] = {}  # the first of each gravity
        ordinary = unbounded = 0
        for trial, mismatch in chain(self._outcomes(), self._extreme_outcomes()):
            if mismatch and self.before.fills_blanks:
                raise _Undecided(mismatch.text)
            if mismatch and mismatch.excuse:
                raise _Undecided(f"{mismatch.excuse}\n{mismatch.text}")
            if mismatch and mismatch.gravity >= Gravity.DIFFERENT:
                return self._shown("differs", trial, mismatch)
            if mismatch:
                mismatches.setdefault(mismatch.gravity, (trial, mismatch))
            if _is_ordinary(trial):
                ordinary += 1
                unbounded += mismatch is not None and mismatch.gravity is Gravity.UNBOUNDED
        wanted = min(FEWEST_TRIALS, self.plan.trials or FEWEST_TRIALS)
        if self._work > _MOST_WORK:
            wanted = min(wanted, _FEWEST_SLOW_TRIALS)
        if (
            self.valid < wanted
            or not self.seen
            or (len(self.seen) == 1 < wanted and self.search.discarded)
        ):
            last = self.search.furthest
            raise _Undecided("too few valid trials" + (f"\n{last.error_text()}" if last else ""))
        if self.has_lost_barriers:
            raise _Undecided("AFTER meets fewer barriers, and not every race shows in lockstep")
        doubtful, mildest = self.unsettled, min(mismatches, default=Gravity.NONE)
        # A mismatch without a bound passes as rounding only if it is rare, and milder ones occur.
        if 4 * unbounded > ordinary:
            doubtful = mismatches[Gravity.UNBOUNDED]
        elif mildest > Gravity.WIDE:
            doubtful = mismatches[mildest]
        if doubtful is not None:
            trial, mismatch = doubtful
            return self._found("undecided", f"{mismatch.text}\n{_TOO_WIDE}", trial.before.inputs)
        if not mildest:
            return self._found("same", self.caveat)
        found = self._shown("rounding", *mismatches[mildest])
        if Gravity.NON_FINITE in mismatches:
            other = mismatches[Gravity.NON_FINITE][1].text
            return replace(found, reason=f"{found.reason}\non another input, {other}")
        return found

    def _outcomes(self) -> Iterator[tuple[Trial, Mismatch | None]]:
        for trial in self._trials():
            self.first = self.first or trial
            trial, mismatch = self._outcome(trial)
            yield trial, mismatch
            if mismatch is None or self.unsettled is not None:
                continue
            # Among zeros or huge values, a wrong result can be as close as a rounded one.
            if mismatch.gravity > Gravity.ROUNDING or not _is_ordinary(trial):
                yield from self._exact_differences(trial, mismatch)

    def _outcome(self, trial: Trial) -> tuple[Trial, Mismatch | None]:
        mismatch = self._compared(trial.before)
        if mismatch is None or trial.before.options.bound_rounding:
            return trial, mismatch
        self.search.options = replace(self.search.options, bound_rounding=True)
        bounded = replace(trial.before.options, bound_rounding=True, max_steps=self.plan.max_steps)
        before = Run(self.before, trial.before.inputs, bounded)
        self.after_work += before.work
        if before.error is not None:
            raise _Endless(before.error_text())
        return replace(trial, before=before), self._compared(before)

    def _extreme_outcomes(self) -> Iterator[tuple[Trial, Mismatch | None]]:
        if self.first is None or self.plan.trials is not None or self.unchanged:
            return
        base, search = self.first, self.search
        sizes = LargeSizes(search, base, self.after.function, self.plan.max_steps)
        with suppress(_Endless):  # AFTER may well take many more steps for each element
            yield from self._outcomes_of(sizes.trials())
        self.caveat = sizes.shortfall()

        limit = self._work + _WORK
        yield from self._outcomes_for(base, each_small_value(self.space, base), limit)
        domain, limit = Domain(self.space), self._work + _WORK
        if domain.is_small(self.before.function, self.after.function):
            found = domain.search(lambda *tried: self._work < limit and self._may_differ(*tried))
            yield from self._outcomes_for(base, found, limit + _WORK)

    def _outcomes_for(
        self, base: Trial, fillings: Iterable[Filling], limit: int
    ) -> Iterator[tuple[Trial, Mismatch | None]]:
        affordable = takewhile(lambda _: self._work < limit, fillings)
        return self._outcomes_of(self.search.attempt(base.setting, each) for each in affordable)

    def _outcomes_of(self, trials: Iterable[Trial]) -> Iterator[tuple[Trial, Mismatch | None]]:
        for trial in (trial for trial in trials if trial.before.error is None):
            self.seen.add(trial.before.inputs.digest())
            yield self._outcome(trial)

    def _may_differ(self, inputs: Inputs, lanes: int) -> bool:
        """On one of these inputs, each in a lane, in a way that is not known yet."""
        before = Run(replace(self.before, lanes=lanes), inputs, self.search.options)
        self.after_work += before.work - before.lane_work
        if before.error is not None:
            return not before.gave_up
        after = before.counterpart(replace(self.after, lanes=lanes), self.plan.options)
        self.after_work += after.work - after.lane_work
        found = None if after.gave_up else compare(before, after)
        least = Gravity.DIFFERENT if before.options.bound_rounding else Gravity.ROUNDING
        return found is not None and found.gravity >= least

    def _exact_differences(
        self, trial: Trial, mismatch: Mismatch
    ) -> Iterator[tuple[Trial, Mismatch]]:
        """Try the trial's sizes, indices and masks again, on floats that keep arithmetic exact.

        What only a wide bound explains must agree within a tight one on some of them.
        """
        unexplained = mismatch.unexplained
        for filling, counts in exact_variants(trial.filling):
            variant = self.search.attempt(trial.setting, filling)
            if variant.before.error is not None:
                continue
            found = self._compared(variant.before)
            if found and found.gravity >= Gravity.DIFFERENT:
                yield variant, found
            if counts and unexplained:
                still = found.unexplained if found else frozenset()
                unexplained &= still.union(far_from_exact(variant.before))
            if not unexplained and self.has_sought_exact:
                return
        self.has_sought_exact = True
        if unexplained:
            self.unsettled = trial, mismatch

    def _trials(self) -> Iterator[Trial]:
        """Valid trials, on distinct inputs."""
        search, wanted = self.search, self.plan.trials or USUAL_TRIALS
        upcoming = fillings(self.seed, self.space.kinds, lambda: self.computes)
        trial = search.first(next(upcoming)[0])
        may_go_on = trial is not None and bool(self.space.types or self.space.knobs)
        for _ in range(4 * wanted):
            if search.unsupported is not None:
                raise _Undecided(search.unsupported.error_text())
            if trial is not None:
                self.valid += 1 if may_go_on else wanted
                if (key := trial.before.inputs.digest()) not in self.seen:
                    self.seen.add(key)
                    yield trial
            if not may_go_on or self._is_enough(wanted):
                return
            if trial is not None and self.valid == 1 and trial.before.yields_nan():
                # NaN agrees with any other NaN, and a slow function gets few trials.
                filling, empty = replace(trial.filling, flavour=Flavour.POSITIVE), False
            else:
                filling, empty = next(upcoming)
            trial = search.next(filling, empty=empty)

    @property
    def _work(self) -> int:
        return self.search.work + self.after_work

    def _is_enough(self, wanted: int) -> bool:
        work = self._work
        if self.plan.trials is not None:
            return self.valid >= wanted
        effort = 2 if self.computes else 1  # every second trial then probes the arithmetic
        if self.unchanged:
            return self.valid >= wanted or work > self.budget
        if self.valid < effort * FEWEST_TRIALS:
            return work > _MOST_WORK and self.valid >= _FEWEST_SLOW_TRIALS
        if self.valid < effort * wanted and work < effort * _WORK:
            return False
        return work > 4 * _WORK or self.coverage.untested(self.ran) is None

    def _compared(self, before: Run) -> Mismatch | None:
        after = before.counterpart(self.after, self.plan.options)
        self.after_work += after.work
        if after.gave_up:
            is_endless = after.error is not None and isinstance(after.error.fault, LimitReached)
            self.seen.discard(before.inputs.digest())
            if is_endless:
                raise _Endless(f"BEFORE ends where AFTER does not\n{after.error_text()}")
            raise _Undecided(after.error_text())
        mismatch = compare(before, after)
        self.after_work += before.repeated_work
        if mismatch is None and after.error is not None:  # BEFORE is arguably undefined too
            self.seen.discard(before.inputs.digest())
            self.valid, self.search.furthest = self.valid - 1, after
            self.search.discarded += 1
            return None
        self.ran |= before.ran | after.ran
        self.has_lost_barriers |= after.barriers < before.barriers
        self.computes |= before.bounds.has_computed or after.bounds.has_computed
        return mismatch

    def _shown(self, kind: Judgement, trial: Trial, mismatch: Mismatch) -> Finding:
        runs, work, shown = 0, 0, mismatch

        def shows(inputs: Inputs) -> bool:
            nonlocal runs, work, shown
            if runs >= _SHRINKING_RUNS // (1 if kind == "differs" else 3) or work > _WORK:
                return False
            before = Run(self.before, inputs, trial.before.options)
            before.refuse_if_all_undefined()
            runs, work = runs + 1, work + before.work
            if before.error is not None:
                return False
            after = before.counterpart(self.after, self.plan.options)
            work += after.work
            if after.gave_up:
                return False
            found = compare(before, after)
            work += before.repeated_work
            if found is None or found.gravity is not mismatch.gravity or found.excuse:
                return False
            shown = found
            return True

        inputs = shrink(self.space, trial, shows)
        return self._found(kind, shown.text, inputs)

    def _found(self, kind: Judgement, reason: str = "", inputs: Inputs | None = None) -> Finding:
        return Finding(self.name, kind, reason, len(self.seen), self.search.discarded, inputs)
