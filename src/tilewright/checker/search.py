"""Finding inputs on which BEFORE is defined, and varying them while it stays so.

A first valid setting comes from each knob's role. Later ones are made by turning some knobs of an
earlier one. When BEFORE faults, the knobs behind the op at fault are turned back.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from numpy.random import Generator
from xdsl.ir import Operation

from tilewright.checker import numbers
from tilewright.checker.execution import Run, Version
from tilewright.checker.space import VSCALE, Filling, Knob, Setting, Space
from tilewright.checker.uses import Role
from tilewright.interpreter.core.faults import LimitReached, Unsupported
from tilewright.interpreter.core.options import Options

T = TypeVar("T")

_FIRST_ATTEMPTS = 400
_REPAIRS = 12
_USUAL_SIZE = 4
_FOOTHOLD_WEIGHT = 24
# What a later trial may take, if that is more than some times what the first took.
_STEPS, _BYTES = 40_000, 1 << 20


@dataclass(frozen=True)
class Trial:
    setting: Setting
    filling: Filling
    before: Run


class Search:
    def __init__(self, version: Version, space: Space, rng: Generator, options: Options) -> None:
        self.version, self.space, self.rng, self.options = version, space, rng, options
        self.work = 0
        self.discarded = 0
        self.furthest: Run | None = None  # of the discarded runs, the one that ran most ops
        self.unsupported: Run | None = None
        self._valid: list[Setting] = []
        self._reached: set[Operation] = set()
        self._first_steps = 0
        self._max_bytes = options.max_memory

    def attempt(self, setting: Setting, filling: Filling) -> Trial:
        if self.space.size(setting) > (limit := self.options.max_memory):
            raise LimitReached(f"the arguments pass the memory limit of {limit} bytes")
        inputs = self.space.inputs(setting, filling)
        run = Run(self.version, inputs, self.options)
        run.refuse_if_all_undefined()
        self.work += run.work
        return Trial(setting, filling, run)

    def within(self, setting: Setting, filling: Filling, max_steps: int) -> Trial | None:
        """A trial that may take longer than the others, if it is valid."""
        if self.space.size(setting) > self.options.max_memory // 16:
            return None
        usual, self.options = self.options, replace(self.options, max_steps=max_steps)
        trial, self.options = self.attempt(setting, filling), usual
        return trial if trial.before.error is None else None

    def _is_valid(self, trial: Trial) -> bool:
        run = trial.before
        if run.error is None:
            return True
        self.discarded += 1
        if self.furthest is None or len(run.ran) > len(self.furthest.ran):
            self.furthest = run
        if isinstance(run.error.fault, Unsupported):
            # The op may only be asking for a whole wave, or for one value in all lanes.
            uniform = {
                knob: min(knob.choices) for knob in trial.setting if knob.aspect == "per lane"
            }
            uniform |= {knob: knob.choices[0] for knob in trial.setting if knob.aspect == "launch"}
            again = self.attempt({**trial.setting, **uniform}, trial.filling).before
            if again.error is not None and isinstance(again.error.fault, Unsupported):
                self.unsupported = again
        return False

    def first(self, filling: Filling) -> Trial | None:
        """Raises `LimitReached` if even the smallest arguments don't fit in memory."""
        guesses, best, limits = self._guesses(), None, 0
        has_sizes = any(Role.SIZE in knob.roles for knob in self.space.knobs)
        for attempt in range(_FIRST_ATTEMPTS):
            setting = next(guesses, None)
            if setting is None:
                assert best is not None
                setting = self._repaired(best)
            if best is not None and self.space.size(setting) > self.options.max_memory // 16:
                continue
            trial = self.attempt(setting, replace(filling, seed=(*filling.seed, attempt)))
            if self._is_valid(trial):
                self._valid, self._reached = [setting], set(trial.before.ran)
                self._first_steps = trial.before.steps
                steps = min(self.options.max_steps, max(_STEPS, 8 * self._first_steps))
                self.options = replace(self.options, max_steps=steps)
                self._max_bytes = min(self._max_bytes, max(_BYTES, 4 * self.space.size(setting)))
                return trial
            assert trial.before.error is not None
            limits += isinstance(trial.before.error.fault, LimitReached)
            is_spent = self.work > 2 * self.options.max_steps or limits > has_sizes
            if self.unsupported or is_spent or not (self.space.types or self.space.knobs):
                return None
            if best is None or len(trial.before.ran) >= len(best.before.ran):
                best = trial
        return None

    def next(self, filling: Filling, *, empty: bool) -> Trial | None:
        """`empty` asks for masks and loops with nothing in them."""
        base = self._valid[-1] if self.rng.random() < 0.5 else self._pick(self._valid)
        setting = self._varied(base)
        if empty:
            setting |= {k: 0 for k in setting if k.aspect == "value" and k.roles == (Role.SIZE,)}
        for attempt in range(_REPAIRS):
            suspects = self.space.knobs
            if self.space.size(setting) <= self._max_bytes:
                trial = self.attempt(setting, replace(filling, seed=(*filling.seed, attempt)))
                if self._is_valid(trial):
                    self._keep(trial, empty=empty)
                    return trial
                if self.unsupported:
                    return None
                suspects = self._suspects(trial)
            setting = self._turned_back(setting, base, suspects, gently=attempt < _REPAIRS // 3)
        return None

    def _keep(self, trial: Trial, *, empty: bool) -> None:
        """Inputs that do next to nothing are the easiest to keep valid, and would take over."""
        run = trial.before
        if not run.ran <= self._reached:  # a foothold for going further
            self._reached |= run.ran
            self._valid += [trial.setting] * _FOOTHOLD_WEIGHT
        elif 0.7 * self._first_steps <= run.steps <= self.options.max_steps // 8 and not empty:
            self._valid.append(trial.setting)

    def _guesses(self) -> Iterator[Setting]:
        """Positions 0, steps 1 and all sizes alike, in arguments that are larger or just fit."""
        marks = [mark for mark in self.space.landmarks if mark > _USUAL_SIZE]
        seen = []
        for size in _USUAL_SIZE, 1, *marks[:12], *marks[-2:]:
            for extent in (2 * size + 1, size) if size > 1 else (1,):
                setting = {knob: plain_value(knob, size, extent) for knob in self.space.knobs}
                if setting not in seen:
                    seen.append(setting)
                    yield setting

    def _repaired(self, failed: Trial) -> Setting:
        setting, suspects = dict(failed.setting), self._suspects(failed)
        if self.rng.random() < 0.6 and (hinted := self._as_hinted(failed, suspects)):
            return setting | hinted
        for _ in range(self.rng.integers(1, 4) if suspects else 0):
            knob = self._pick(suspects)
            if knob.roles[:1] == (Role.SIZE,) and self.space.landmarks and self.rng.random() < 0.6:
                setting[knob] = self._pick(self.space.landmarks)
            elif knob.roles[:1] in ((Role.STEP,), (Role.POSITION,)) and self.rng.random() < 0.6:
                setting[knob] = plain_value(knob, 0, 0)
            else:
                setting[knob] = self._drawn(knob, setting)
        return setting

    def _as_hinted(self, failed: Trial, suspects: Sequence[Knob]) -> dict[Knob, int]:
        """A fault names the size that was found, and the size or the index that was wanted."""
        assert failed.before.error is not None
        text = re.sub(r"(dimension|operand|line) \d+", "", str(failed.before.error.fault))
        named = [int(digits) for digits in re.findall(r"\d+", text) if len(digits) < 8]
        blamed = [k for k in suspects if Role.SIZE in k.roles and failed.setting[k] in named]
        if not blamed:
            return {}
        knob, number, other = self._pick(blamed), self._pick(named), self._pick(named)
        value = self._pick([number, number, number + 1, number + other, number * other])
        return dict.fromkeys(
            self._pick([[knob], [knob], self._alike(blamed, failed.setting)]), value
        )

    def _varied(self, base: Setting) -> dict[Knob, int]:
        rng, setting = self.rng, dict(base)
        sizes = [knob for knob in base if knob.roles[:1] == (Role.SIZE,)]
        if VSCALE in base:
            setting[VSCALE] = self._pick(VSCALE.choices)
            if rng.random() < 0.7:
                setting |= {knob: base[knob] * setting[VSCALE] // base[VSCALE] for knob in sizes}
        alike = self._alike(sizes, base) if sizes and rng.random() < 0.5 else []
        if alike:
            setting |= dict.fromkeys(alike, self._drawn(alike[0], base))
        if rng.random() < 0.2:
            room = int(rng.integers(1, 9))
            setting |= {knob: setting[knob] + room for knob in sizes if knob.aspect == "extent"}
        rate = self._pick([0.25, 0.5, 1.0])
        for knob in base:
            is_free = knob.choices or knob.roles == (Role.DATA,)
            chance = 2 * rate if is_free else rate
            if knob in sizes:
                chance = 0 if alike else rate / 2
            if knob != VSCALE and rng.random() < chance:
                setting[knob] = self._drawn(knob, base)
        return setting

    def _alike(self, sizes: Sequence[Knob], base: Setting) -> list[Knob]:
        """Sizes that are equal and may have to stay so: all, those of one axis, or any."""
        model = self._pick(sizes)
        equal = [knob for knob in sizes if base[knob] == base[model]]
        along = [knob for knob in equal if knob.axis == model.axis]
        return self._pick([equal, along, along, [k for k in equal if self.rng.random() < 0.5]])

    def _turned_back(
        self, setting: Setting, base: Setting, suspects: Sequence[Knob], *, gently: bool
    ) -> dict[Knob, int]:
        """Going only halfway back finds values near the edge of what is valid."""
        turned = dict(setting)
        changed = [knob for knob in suspects if setting[knob] != base[knob]]
        changed = changed or [knob for knob in setting if setting[knob] != base[knob]]
        for knob in [k for k in changed if self.rng.random() < 0.5] or changed:
            step = (setting[knob] - base[knob]) / 2 if gently and not knob.choices else 0
            turned[knob] = base[knob] + int(step)
        return turned

    def _suspects(self, failed: Trial) -> list[Knob]:
        assert failed.before.error is not None
        op: Operation | None = failed.before.culprit
        behind: set[int | None] = {None}
        if op is not None and not isinstance(failed.before.error.fault, LimitReached):
            while op is not None:
                behind |= self.space.uses.arguments_behind(op)
                op = op.parent_op()
        knobs = self.space.knobs
        return [knob for knob in knobs if knob.argument in behind] if behind != {None} else knobs

    def _drawn(self, knob: Knob, setting: Setting) -> int:
        if knob.choices:
            return self._pick(knob.choices)
        rng, role, dice = self.rng, self._pick(knob.roles), self.rng.random()
        peers = [value for other, value in setting.items() if other.roles and other != knob]
        if role is Role.DATA:
            assert knob.argument is not None
            kind = self.space.kinds[knob.argument]
            if dice < 0.4:
                return self._pick(numbers.boundaries(kind))
            if dice < 0.6 and self.space.integers:
                return self._pick(self.space.integers) + self._pick([0, 0, 1, -1])
            if dice < 0.7 and peers:
                return self._pick(peers)
            return int(rng.integers(-4, 9) if dice < 0.85 else rng.integers(-(2**63), 2**63 - 1))
        if role is Role.STEP and dice < 0.85:
            return self._pick([1, 1, 2, 2, 3, 4])
        marks = [mark * self._pick([1, setting.get(VSCALE, 1)]) for mark in self.space.landmarks]
        marks += [value for other, value in setting.items() if Role.SIZE in other.roles] or [8]
        mark = max(0, self._pick(marks))
        if dice < 0.04 and knob.aspect != "extent":
            return -int(rng.integers(1, 4))
        if dice < 0.45:
            return int(rng.integers(0, 4 if role is Role.POSITION else 10))
        if dice < 0.7:
            return int(rng.integers(0, mark + 1))
        return max(0, mark + self._pick([0, 0, 1, -1, -1, -2, -self._pick(marks)]))

    def _pick(self, choices: Sequence[T]) -> T:
        return choices[int(self.rng.integers(len(choices)))]


def plain_value(knob: Knob, size: int, extent: int) -> int:
    if knob.choices:
        return knob.choices[0]
    if knob.aspect == "extent":
        return extent
    return {Role.STEP: 1, Role.POSITION: 0, Role.SIZE: size, Role.DATA: 1}[knob.roles[0]]
