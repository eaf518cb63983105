"""Run the generated programs of the five core rewrites through a tool, and count what goes wrong.

python tests/survey.py --tool mlir-opt-22 --programs 500 --save found
"""

import argparse
import shlex
import subprocess
import sys
import traceback
from collections import Counter
from pathlib import Path

import tilewright as tw

from support.ir import run_passes
from support.programs import SUBJECTS, sample

OUTCOMES = "same", "rounding", "undecided", "differs", "invalid", "crash"
FAULTS = OUTCOMES[3:]


class ToolFailed(Exception):
    """Its arguments are the outcome and the message."""


def transformed(text, subject, tool):
    if tool is None:
        try:
            return run_passes(text, *subject.passes)
        except tw.Error as error:
            raise ToolFailed("invalid", str(error)) from None
        except Exception:
            raise ToolFailed("crash", traceback.format_exc()) from None
    command = [*shlex.split(tool), f"-pass-pipeline={subject.pipeline}"]
    try:
        done = subprocess.run(command, input=text, text=True, capture_output=True, timeout=60)
    except subprocess.TimeoutExpired as error:
        raise ToolFailed("crash", str(error)) from None
    if done.returncode:
        raise ToolFailed("invalid" if done.returncode == 1 else "crash", done.stderr)
    return done.stdout


def judged(text, subject, options):
    """The outcome, its explanation, and whether the rewrite applied."""
    try:
        after = transformed(text, subject, options.tool)
    except ToolFailed as failure:
        return *failure.args, False
    was_rewritten = subject.was_rewritten(text, after)
    try:
        verdict = tw.check(text, after, trials=options.trials)
    except tw.Error as error:
        return "invalid", str(error), was_rewritten
    return verdict.kind, str(verdict), was_rewritten


def survey(name, options):
    subject, counts = SUBJECTS[name], Counter()
    texts = sample(subject.writer.programs(options.without), options.programs, options.seed)
    for text in sorted(texts, key=len):
        outcome, explanation, was_rewritten = judged(text, subject, options)
        counts.update({"programs": 1, "rewritten": was_rewritten, outcome: 1})
        if options.save and outcome not in ("same", "rounding"):
            notes = "".join(f"// {line}\n" for line in explanation.splitlines()[:20])
            options.save.mkdir(parents=True, exist_ok=True)
            path = options.save / f"{name}-{outcome}-{counts[outcome]:03}.mlir"
            path.write_text(f"// -pass-pipeline='{subject.pipeline}'\n{notes}{text}")
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--rewrite", action="append", choices=SUBJECTS, help="all five unless given")
    add("--tool", help="a command that works like mlir-opt; our own passes unless given")
    add("--programs", type=int, default=200, help="for each rewrite")
    add("--trials", type=int, default=16, help="inputs for each program")
    add("--seed", type=int, default=0)
    add("--without", action="append", default=[], metavar="FEATURE", help="leave it out")
    add("--save", type=Path, metavar="FOLDER", help="for the programs at fault, shortest first")
    options = parser.parse_args()

    columns, faults = ("programs", "rewritten", *OUTCOMES), 0
    print(f"{'':16}", *(f"{column:>9}" for column in columns))
    for name in options.rewrite or SUBJECTS:
        counts = survey(name, options)
        print(f"{name:16}", *(f"{counts[column]:9}" for column in columns), flush=True)
        faults += sum(counts[outcome] for outcome in FAULTS)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
