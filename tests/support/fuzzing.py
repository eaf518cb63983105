"""Mutated IR, and everything that the product does with IR.

python -m support.fuzzing FIRST_SEED COUNT [FILE...]    # in tests/, for a longer search
"""

import io
import random
import re
import signal
import sys
import traceback
from collections import Counter
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cache
from pathlib import Path

import numpy as np
from xdsl.dialects.builtin import VectorType

import tilewright as tw
from tilewright.dialects.func import FuncOp
from tilewright.interpreter.core.faults import Fault
from tilewright.interpreter.core.kinds import kind_of
from tilewright.ir.printing import to_text
from tilewright.ir.types import element_of, shape_of
from tilewright.targets.catalog import TARGETS
from tilewright.transforms.catalog import PASSES

from support.ir import read, run_passes

TESTS = Path(__file__).parents[1]
LIMITS = {"max_steps": 2000, "max_memory": 1 << 24}
HANG_SECONDS = 20  # of this process's CPU time, so a busy machine does not matter

_OPTIONS = {
    "convert-amdgpu-to-rocdl": [f"{{chipset=gfx{chip}}}" for chip in (942, 950, 1250)],
    "convert-vector-to-gpu": ["", "{use-nvgpu}"],
}
PIPELINES = [name + options for name in PASSES for options in _OPTIONS.get(name, [""])]

_NUMBERS = [0, 0, 1, 1, 2, 3, 4, 7, 8, 16, 33, 64, -1, 65536, 2**31, 2**40, 2**63 - 1, -(2**63)]
_ELEMENTS = [
    *("i0", "i1", "i4", "i8", "i16", "i32", "i64", "i65", "i128", "ui8", "si32", "index", "f16"),
    *("bf16", "tf32", "f32", "f64", "f80", "f4E2M1FN", "f6E2M3FN", "f8E4M3FN", "f8E5M2FNUZ"),
    *("f8E8M0FNU", "complex<f32>", "vector<2xf32>", "!my.type"),
]
_TYPES = [
    *("i1", "index", "f32", "none", "tuple<>", "vector<f32>", "vector<[4]xi1>"),
    *("vector<1x1xi32>", "tensor<*xf32>", "tensor<0xi8>", "memref<f32>", "memref<*xi8>"),
    *("memref<?x0xf16>", "memref<2xmemref<f32>>", "!my.type"),
]
_LAYOUTS = ["3", '"x"', "strided<[?]>", "strided<[0, -1], offset: ?>", "affine_map<(i) -> (0, i)>"]
_ATTRIBUTES = [
    *("unit", "true", "-1 : i32", "1 : index", "0.5", '""', '"\\FF"', "@f", "@a::@b", "f32", "{}"),
    *("[]", "[0]", '["x"]', "[[]]", "array<i32>", "array<i64: -1>", "array<i32: 1, 1, 1>"),
    *("dense<1> : vector<2xi32>", "dense<> : tensor<0xi32>", "affine_map<() -> ()>", "#my.a"),
    *("affine_map<(i)[n] -> (i mod n, 0)>", "dense_resource<r> : vector<4xf32>"),
]
_ELEMENT = r"(?:(?<=x)|\b)(?:index|[su]?i\d+|b?f\d+\w*)\b"
_NUMBER = r"(?<![\w%#^.])\d+|(?<=[\d?\]]x)\d+"
_SHAPED = r"\b(?:vector|memref|tensor)<[^<>]*>"
_TOKEN = r'[%#^@!]?[\w.$]+|"[^"\n]*"|\S'
_WORD = r"(?<![\w%#^@.])[a-z_]\w+(?![\w.])"
_OP = r"(?<![#!])\b[a-z_]+\.[a-z_][\w.]+"

# What to find, and what might replace it, given the match and the like matches in all the seeds.
_MUTATIONS = [
    *[(_ELEMENT, lambda found, like: _ELEMENTS)] * 3,
    *[(_NUMBER, lambda found, like: _NUMBERS)] * 3,
    (_NUMBER, lambda found, like: ["?", f"[{found}]", f"{found}x1", f"2x{found}"]),
    (r"(?:\d+|\?|\[\d+\])x", lambda found, like: ["", "0x", "?x", "[1]x", "1x" * 40 + found]),
    (f"{_SHAPED}|{_ELEMENT}", lambda found, like: _TYPES),
    (r"\b(?:vector|memref|tensor)<", lambda found, like: ["vector<", "memref<", "tensor<"]),
    (r"memref<[^<>]*>", lambda found, like: [f"{found[:-1]}, {each}>" for each in _LAYOUTS]),
    (r"(?<=\w = )(?:\w*[<\[][^<>\[\]]*[>\]]|[^,{}<\n%]+(?=[,}]))", lambda *_: _ATTRIBUTES),
    (r", [^,(){}<>\[\]\n]+", lambda found, like: ["", found * 2]),
    (r"\[[^\[\]\n]*\]|\([^()\n]*\)", lambda found, like: [found[0] + found[-1]]),
    (r"[%^@]\w+", lambda found, like: like),
    (_WORD, lambda found, like: like),
    (_OP, lambda found, like: [op for op in like if op[:4] == found[:4]] or like),
    (_TOKEN, lambda found, like: ["", f"{found} {found}", *'\0é\ud800"-<({']),
    (r".*\n", lambda found, like: ["", found * 2]),
]


def chunks(*files):
    return [chunk for file in files for chunk in Path(file).read_text().split("// -----\n")]


@cache
def _matches(pattern, text):
    return list(re.finditer(pattern, text))


def mutated(text, others, rng):
    """Changing every occurrence of a type or a size often leaves valid IR, which gets further."""
    if rng.random() < 0.3:
        text = to_text(read(text), generic=True)
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        pattern, choices = rng.choice(_MUTATIONS)
        if not (matches := list(re.finditer(pattern, text))):
            continue
        match = rng.choice(matches)
        like = [each[0] for each in (*matches, *_matches(pattern, rng.choice(others)))]
        new = str(rng.choice(choices(match[0], like)))
        same = [each for each in matches if each[0] == match[0]]
        for each in reversed(same if rng.random() < 0.75 else [match]):
            text = text[: each.start()] + new + text[each.end() :]
    return text


def _argument(type, rng):
    shape = [rng.choice([0, 1, 4]) if size < 0 else min(size, 300) for size in shape_of(type)]
    if isinstance(element := element_of(type), VectorType):
        shape += element.get_shape()
    with suppress(Fault, ValueError):
        return np.broadcast_to(np.array(rng.choice([0, 1])).astype(kind_of(type).dtype), shape)


def _run(text, module, rng):
    for op in module.ops:
        if isinstance(op, FuncOp):
            given = [_argument(type, rng) for type in op.function_type.inputs]
            given = [a if a is None or a.size > 1 << 16 else a.copy() for a in given]
            with suppress(tw.Error), redirect_stdout(io.StringIO()):
                tw.run(text, *given, entry=op.sym_name.data, **LIMITS)


def _transform(text, pipeline):
    try:
        return run_passes(text, pipeline)
    except tw.Error as error:
        if "produced invalid IR" in str(error):
            raise AssertionError(str(error)) from None
        return text


def exercise(text, rng):
    """Whether the text is valid. Any exception is a fault of the product."""
    try:
        module = read(text)
    except tw.Error as error:
        assert error.diagnostic.position
        return False
    printed, generic = to_text(module), to_text(module, generic=True)
    assert to_text(read(generic)) == printed
    assert to_text(read(printed)) == printed
    results = [_transform(text, pipeline) for pipeline in PIPELINES]
    _run(text, module, rng)
    tw.check(text, rng.choice([r for r in results if r != printed] or [text]), trials=1, **LIMITS)
    for target in TARGETS:
        with suppress(tw.Error):
            tw.compile(text, target=target).emit("llvm")
    return True


class Hang(BaseException):
    """Not an Exception, which the parser would report as an error in the text."""


@contextmanager
def _watchdog():
    def bark(*_):
        raise Hang

    previous = signal.signal(signal.SIGVTALRM, bark)
    signal.setitimer(signal.ITIMER_VIRTUAL, HANG_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def fuzz(texts, seeds):
    """Gives each mutant with "valid", "refused", or the exception that it caused."""
    for seed in seeds:
        rng = random.Random(seed)
        text = mutated(texts[seed % len(texts)], texts, rng)
        try:
            with _watchdog():
                outcome = "valid" if exercise(text, rng) else "refused"
        except (Exception, Hang) as error:
            outcome = error
        yield text, outcome


if __name__ == "__main__":
    first, count, *files = sys.argv[1:]
    tally, seeds = Counter(), range(int(first), int(first) + int(count))
    for text, outcome in fuzz(chunks(*files or [TESTS / "fuzzing/seeds.mlir"]), seeds):
        tally[outcome if isinstance(outcome, str) else "faults"] += 1
        if not isinstance(outcome, str):
            print(ascii(text).replace("\\n", "\n"), *traceback.format_exception(outcome, limit=-3))
    print(dict(tally))
