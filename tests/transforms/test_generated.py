"""The five core rewrites keep the meaning of generated programs. `survey.py` runs many more."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, note, settings

import tilewright as tw

from support.ir import read, run_passes, upstream
from support.programs import SUBJECTS, Views, sample
from support.programs.views import UNRUNNABLE
from support.running import printed, printed_by_runner
from support.transfers import accesses_as_transfers

# How many programs to try, and the fraction of them that must be rewritten.
EFFORT = {
    "sme-fusion": (60, 0.2),
    "vector-to-gpu": (80, 0.3),
    "vector-to-nvgpu": (24, 0.3),
    "alias-folding": (120, 0.6),
    "scale-packing": (50, 0.3),
    "scaled-extension": (40, 1),
}


def check_programs(name, count):
    """Gives the output and the verdict for each program."""
    subject, outputs, verdicts = SUBJECTS[name], {}, {}

    @settings(max_examples=count)
    @given(subject.writer.programs())
    def check(before):
        if before not in verdicts:
            outputs[before] = run_passes(before, *subject.passes)
            verdicts[before] = tw.check(before, outputs[before], trials=8)
        note(f"{before}\nbecomes\n{outputs[before]}\n{verdicts[before]}")
        assert verdicts[before].kind != "differs"
        if verdicts[before].kind == "rounding":  # only these may reorder a sum of floats
            assert name in ("sme-fusion", "vector-to-gpu", "vector-to-nvgpu")
            assert re.search(r"f(16|32|64)\b", before)

    check()
    assert len(upstream([*outputs, *outputs.values()])) == 2 * len(outputs)  # all are valid
    return outputs, verdicts


@pytest.mark.parametrize("name", SUBJECTS)
def test_a_few_programs_keep_their_meaning(name):
    check_programs(name, EFFORT[name][0] // 8)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", SUBJECTS)
def test_meaning_is_kept(name):
    subject, (count, fraction) = SUBJECTS[name], EFFORT[name]
    outputs, verdicts = check_programs(name, count)
    kinds = Counter(verdict.kind for verdict in verdicts.values())
    assert kinds["undecided"] <= len(verdicts) / 10
    assert len(verdicts) >= count / 3
    assert sum(subject.was_rewritten(*pair) for pair in outputs.items()) >= fraction * len(outputs)


FOUND = sorted(Path(__file__).with_name("found").glob("*.mlir"))


@pytest.mark.first_tier("fold_*", "pack_*", "gpu_loop_*")
@pytest.mark.parametrize("path", FOUND, ids=lambda path: path.stem)
def test_what_the_generators_found_in_mlir_opt(path):
    before = path.read_text()
    name = re.match(r"// PASS: -(\S+)", before)[1]
    for passes in [name], [name, "canonicalize"]:
        (verified,) = upstream([run_passes(before, *passes)])
        verdict = tw.check(before, verified, trials=16)
        may_round = "vector.contract" in before
        assert verdict.kind == "same" or (may_round and verdict.kind == "rounding"), str(verdict)


BUFFER = "memref<1024xi32>"  # has room for every source


def _argument(name, type, rng):
    if str(type).startswith("memref"):
        box = f"offset: [{type.get_offset()}], sizes: {list(type.get_shape())}"
        box += f", strides: {list(type.get_strides())}"
        return f"{name} = memref.reinterpret_cast %buffer to {box} : {BUFFER} to {type}"
    if not str(type).startswith("vector"):
        return f"{name} = arith.constant {rng.integers(100)} : {type}"
    numbers = rng.integers(2 if str(type.element_type) == "i1" else 100, size=type.get_shape())
    return f"{name} = arith.constant dense<{numbers.tolist()}> : {type}"


def with_main(texts):
    """`main` calls each function on one buffer, and prints a hash of the buffer after each."""
    rng, functions, lines = np.random.default_rng(0), [], []
    for n, text in enumerate(texts):
        functions.append(text.replace("@zero", f"@zero{n}").replace("@f(", f"@f{n}("))
        types = read(text).body.block.last_op.function_type.inputs.data
        names = [f"%a{n}_{position}" for position in range(len(types))]
        lines += [_argument(name, type, rng) for name, type in zip(names, types, strict=True)]
        lines.append(f"call @f{n}({', '.join(names)}) : ({', '.join(map(str, types))}) -> ()")
        lines.append(f"call @hash(%buffer) : ({BUFFER}) -> ()")
    functions, lines = "\n".join(functions), "\n".join(lines)
    return f"""{functions}
    func.func @hash(%buffer: {BUFFER}) {{
      %all = affine.vector_load %buffer[0] : {BUFFER}, vector<1024xi32>
      %weights = arith.constant dense<{rng.integers(2**31, size=1024).tolist()}> : vector<1024xi32>
      %terms = arith.muli %all, %weights : vector<1024xi32>
      %sum = vector.reduction <add>, %terms : vector<1024xi32> into i32
      vector.print %sum : i32
      return
    }}
    memref.global @buffer : {BUFFER} = dense<{list(range(1024))}>
    func.func @main() {{
      %buffer = memref.get_global @buffer : {BUFFER}
      {lines}
      return
    }}"""


@pytest.mark.exhaustive
def test_folded_views_mean_the_same_to_mlir_runner():
    """Unlike the checker, it shares no reading of views with the passes."""
    before = with_main(sample(Views.programs(UNRUNNABLE), 60))
    after = run_passes(before, *SUBJECTS["alias-folding"].passes)
    assert after.count("memref.subview") < before.count("memref.subview") / 2
    # With AVX-512, LLVM 22 aborts on passing a loaded vector<1xi1> to a call, as mlir-runner's
    # wrapper of each function does. So the runner gets `main` alone, inlined and not simplified.
    passes = ["-symbol-privatize=exclude=main", "-inline=default-pipeline=", "-symbol-dce"]
    passes += "-lower-affine", "-lower-vector-mask", "-convert-vector-to-scf=full-unroll"
    expected, got = (
        printed_by_runner(accesses_as_transfers(text), passes=passes) for text in (before, after)
    )
    assert got == expected == printed(before)
