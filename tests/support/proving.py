"""The prover and the trials, each without the other, on programs and their mutants.

python -m support.proving FIRST_SEED COUNT    # in tests/, for a longer search
"""

import random
import re
import sys
from collections import Counter

import tilewright as tw
from tilewright.checker.functions import symbols
from tilewright.checker.modules import check_modules, pair
from tilewright.checker.proof.prover import with_proof
from tilewright.checker.trials import Plan
from tilewright.checker.verdicts import Finding

from support.ir import read, run_passes
from support.programs import SUBJECTS, sample
from support.programs.integers import Integers

WRITERS = {
    "integers": (Integers, ("canonicalize", "cse")),
    "views": (SUBJECTS["alias-folding"].writer, SUBJECTS["alias-folding"].passes),
    "scales": (SUBJECTS["scale-packing"].writer, SUBJECTS["scale-packing"].passes),
}
_ALIKE = [
    *(("addi", "subi"), ("andi", "ori", "xori"), ("divsi", "divui", "floordivsi", "ceildivsi")),
    *(("remsi", "remui"), ("shrsi", "shrui"), ("maxsi", "maxui", "minsi"), ("extsi", "extui")),
    *(("slt", "sle", "ult"), ("eq", "ne"), ("nsw", "nuw"), ("floordiv", "ceildiv", "mod")),
    ("true", "false"),
]


def solver_alone(before, after, **options):
    """The finding for `@f`, had every trial agreed."""
    versions = pair("@f", symbols(read(before)), symbols(read(after)))
    return with_proof(Finding("@f", "same", trials=1), *versions, Plan(**options))


def trials_alone(before, after, **options):
    plan = Plan(prove=False, **options)
    return check_modules(read(before), read(after), plan, only=["@f"])[0]


def mutant(text, rng):
    """With one operand, number, op or line changed. It is valid, and now and then harmless."""
    start, names = text.index("{\n"), sorted(set(re.findall(r"%\w+", text)))
    words = {word: group for group in _ALIKE for word in group}
    edits = [
        (r"%\w+", lambda old: rng.choice(names)),
        (r"(?<=[ \[])\d+(?=[,\]) ])", lambda old: str(max(0, int(old) + rng.choice([-1, 1])))),
        (rf"\b({'|'.join(words)})\b", lambda old: rng.choice(words[old])),
        (r"(?m)^.*(store|write) .*\n| overflow<\w+>", lambda old: ""),
        (r"(?<=arith\.(add|sub|mul)i )%\w+, %\w+(?= :)", lambda old: f"{old} overflow<nsw>"),
    ]
    for _ in range(40):
        pattern, replacement = rng.choice(edits)
        if found := list(re.compile(pattern).finditer(text, start)):
            at = rng.choice(found)
            changed = text[: at.start()] + replacement(at[0]) + text[at.end() :]
            try:
                read(changed)
            except tw.Error:
                continue
            if changed != text:
                return changed
    return text


def pairs(name, count, seed):
    """Each program with what our passes make of it, and with mutants of that, both ways round."""
    (writer, passes), rng = WRITERS[name], random.Random(seed)
    for before in sample(writer.programs(without=("gpu",)), count, seed):
        after = run_passes(before, *passes)
        yield from ((before, after), (before, mutant(after, rng)), (mutant(after, rng), before))


def outcome(before, after):
    """Fails if the interpreter contradicts a proof."""
    found = solver_alone(before, after)
    if found.proved:
        tried = trials_alone(before, after, trials=24)
        assert tried.inputs is None and tried.kind != "rounding", f"{before}\n{after}\n{tried}"
        return "proved"
    return found.kind if found.kind != "same" else "bounded" if found.bound else found.unproved


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for name in WRITERS:
        seeds = range(first, first + count)
        print(name, Counter(outcome(*each) for seed in seeds for each in pairs(name, 20, seed)))
