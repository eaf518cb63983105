"""Making an input that shows a mismatch smaller and plainer, for as long as it still shows it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tilewright.checker.inputs import Elements, Inputs, kind_in
from tilewright.checker.search import Trial
from tilewright.checker.space import Space
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.kinds import Kind


def shrink(space: Space, trial: Trial, shows: Callable[[Inputs], bool]) -> Inputs:
    """`shows` ends the search by saying no to everything."""
    inputs = _with_small_knobs(space, trial, shows)
    stubborn = []
    for position, data in inputs.arrays().items():
        kind = kind_in(inputs.arguments[position].type)
        if data.size == 1 and not kind.is_float:
            continue  # a knob
        for number in 0, 1:
            candidate = _with_data(inputs, position, np.full_like(data, _filler(kind, number)))
            if shows(candidate):
                inputs = candidate
                break
        else:
            stubborn.append(position)
    for position in stubborn:
        inputs = _with_few_elements(inputs, position, shows)
    return inputs


def _with_small_knobs(space: Space, trial: Trial, shows: Callable[[Inputs], bool]) -> Inputs:
    setting, inputs = dict(trial.setting), trial.before.inputs
    for knob in sorted(space.knobs, key=lambda knob: knob.aspect == "extent"):
        value = setting[knob]
        if knob.choices:
            plainer = list(dict.fromkeys(knob.choices[: knob.choices.index(value)]))
        else:
            ladder = {0, 1, -1, 2, 4, 8, value // 4, value // 2, value - 1}
            plainer = sorted((n for n in ladder if abs(n) < abs(value)), key=lambda n: (abs(n), -n))
        for number in plainer:
            if space.size(setting | {knob: number}) <= space.size(setting):
                candidate = space.inputs(setting | {knob: number}, trial.filling)
                if shows(candidate):
                    setting[knob], inputs = number, candidate
                    break
    return inputs


def _with_few_elements(inputs: Inputs, position: int, shows: Callable[[Inputs], bool]) -> Inputs:
    """Blank one half after another of the elements that are left."""
    data = inputs.arrays()[position]
    blank = _filler(kind_in(inputs.arguments[position].type), 0)
    pending, refusals = [(0, data.size)], 0
    # One element that matters costs a refusal at each halving. Give up on more than a few.
    while pending and refusals < 3 * data.size.bit_length():
        start, stop = pending.pop()
        middle = (start + stop) // 2
        for first, last in ((middle, stop), (start, middle)) if stop - start > 1 else ():
            thinned = data.copy()
            thinned.reshape(-1)[first:last] = blank
            if shows(candidate := _with_data(inputs, position, thinned)):
                inputs, data = candidate, thinned
            else:
                pending.append((first, last))
                refusals += 1
    return inputs


def _filler(kind: Kind, number: int) -> Array:
    """A scale has no zero, and is plainest at 1."""
    filler = np.array(number).astype(kind.dtype)
    return filler if filler == number else np.array(1).astype(kind.dtype)


def _with_data(inputs: Inputs, position: int, data: Array) -> Inputs:
    if position in inputs.buffers:
        return replace(inputs, buffers={**inputs.buffers, position: data})
    arguments = list(inputs.arguments)
    arguments[position] = Elements(arguments[position].type, data)
    return replace(inputs, arguments=tuple(arguments))
