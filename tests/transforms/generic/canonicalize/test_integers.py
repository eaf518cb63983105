import random
from itertools import product

import pytest

from tilewright.dialects.arith import CMPI_PREDICATES

from support.folding import assert_folds_as_upstream, assert_stays, op_names, returning
from support.ir import run_passes
from support.running import printed_by_runner

DIVISIONS = ["divsi", "divui", "ceildivsi", "ceildivui", "floordivsi", "remsi", "remui"]
SHIFTS = ["shli", "shrsi", "shrui"]
TOTAL = ["addi", "subi", "muli", "andi", "ori", "xori", "maxsi", "maxui", "minsi", "minui"]


def binary(op, type, a, b):
    return f"""%a = arith.constant {a} : {type}
               %b = arith.constant {b} : {type}
               %r = {op.format("%a, %b")} : {type}"""


def defined_operands(name, bits):
    least = -(1 << bits - 1)
    edges = sorted({n for n in (least, -7, -2, -1, 0, 1, 2, 3, 7, ~least) if least <= n <= ~least})
    for a, b in product(edges, repeat=2):
        if name in SHIFTS and not 0 <= b < bits:
            continue
        if name in DIVISIONS and (b == 0 or (a, b) == (least, -1)):
            continue
        yield a, b


def test_constants_fold_as_upstream():
    rng, texts = random.Random(0), []
    for type, bits in {"i4": 4, "i32": 32, "index": 64, "i128": 128}.items():
        for name in [*TOTAL, *SHIFTS, *DIVISIONS]:
            # Upstream leaves a signed ceiling division of the least value alone.
            pairs = [pair for pair in defined_operands(name, bits) if -(1 << bits - 1) not in pair]
            for a, b in rng.sample(pairs, 3):
                texts.append(returning(type, binary(f"arith.{name} {{}}", type, a, b)))
    assert_folds_as_upstream(*texts)


@pytest.mark.exhaustive
def test_folded_vectors_print_what_the_ops_compute():
    """The operands go through a call in the reference, so that nothing folds them there."""
    folded, computed, helpers = [], [], []
    ops = [*TOTAL, *SHIFTS, *DIVISIONS, *(f"cmpi {each}," for each in CMPI_PREDICATES)]
    for n, (name, bits) in enumerate(product(ops, [4, 8, 64])):
        a, b = map(list, zip(*defined_operands(name, bits), strict=True))
        type = f"vector<{len(a)}xi{bits}>"
        result = f"vector<{len(a)}xi1>" if "cmpi" in name else type
        constants = f"""%a{n} = arith.constant dense<{a}> : {type}
                        %b{n} = arith.constant dense<{b}> : {type}"""
        body = f"%r{n} = arith.{name} %a{n}, %b{n} : {type}  vector.print %r{n} : {result}"
        folded += [constants, body]
        computed += [constants, f"call @f{n}(%a{n}, %b{n}) : ({type}, {type}) -> ()"]
        helpers.append(f"func.func @f{n}(%a{n}: {type}, %b{n}: {type}) {{ {body}  return }}")

    def main(lines):
        return "\n".join(["func.func @main() {", *lines, "return }"])

    after = run_passes(main(folded), "canonicalize")
    assert {name for name in op_names(after) if name.startswith("arith.")} == {"arith.constant"}
    assert printed_by_runner(after) == printed_by_runner("\n".join([*helpers, main(computed)]))


def test_identities_casts_and_selects_fold_as_upstream():
    texts = []
    for type, dense in {"i32": "{}", "vector<[4]xi8>": "dense<{}>"}.items():
        for names, operands, number in [
            ("addi subi muli andi ori xori shli shrsi shrui maxui minui", "%x, %c", 0),
            ("muli divsi divui ceildivsi ceildivui floordivsi remsi remui", "%x, %c", 1),
            ("andi ori", "%c, %x", -1),
            ("addi muli maxsi", "%c, %x", 5),
            ("subi xori andi ori maxsi minui", "%x, %x", 0),
        ]:
            for name in names.split():
                body = f"""%c = arith.constant {dense.format(number)} : {type}
                           %r = arith.{name} {operands} : {type}"""
                texts.append(returning(type, body, f"%x: {type}"))
    for name, source, target in [
        ("extsi", "i8", "i32"),
        ("extui", "i8", "i32"),
        ("trunci", "i16", "i4"),
        ("index_cast", "i8", "index"),
        ("index_castui", "i8", "index"),
        ("index_cast", "index", "i4"),
    ]:
        body = f"%c = arith.constant -99 : {source}  %r = arith.{name} %c : {source} to {target}"
        texts.append(returning(target, body))
    bodies = [
        "%w = arith.extsi %x : i1 to i8  %r = arith.trunci %w : i8 to i1",
        "%c = arith.constant true  %r = arith.select %c, %x, %y : i1",
        "%c = arith.constant false  %r = arith.select %c, %x, %y : i1",
        "%r = arith.select %y, %x, %x : i1",
        *(f"%r = arith.cmpi {predicate}, %x, %x : i1" for predicate in CMPI_PREDICATES),
        "%a = index.constant -1  %b = index.constant 3  %r = index.cmp ult(%a, %b)",
    ]
    texts += [returning("i1", body, "%x: i1, %y: i1") for body in bodies]
    for name in ["add", "sub", "mul", "divs", "floordivs", "rems", "maxu", "shrs", "xor"]:
        body = f"%a = index.constant -7  %b = index.constant 2  %r = index.{name} %a, %b"
        texts.append(returning("index", body))
    assert_folds_as_upstream(*texts)


@pytest.mark.parametrize(
    ("op", "a", "b"),
    [
        *((f"{name} {{}}", 5, 0) for name in DIVISIONS),
        *((f"{name} {{}}", -128, -1) for name in DIVISIONS if name.endswith("si")),
        *((f"{name} {{}}", 1, amount) for name in SHIFTS for amount in (8, -1)),
        ("addi {} overflow<nsw>", 127, 1),
        ("subi {} overflow<nuw>", 1, 2),
        ("muli {} overflow<nuw>", -1, 2),
        ("shli {} overflow<nsw>", 64, 1),
        ("divsi {} exact", 7, 2),
        ("shrui {} exact", 5, 1),
    ],
)
def test_undefined_results_are_not_folded(op, a, b):
    assert_stays(returning("i8", binary(f"arith.{op}", "i8", a, b)), f"arith.{op.split()[0]}")


def test_flags_that_hold_do_not_prevent_a_fold():
    ops = ["arith.addi {} overflow<nsw, nuw>", "arith.divui {} exact", "arith.shrsi {} exact"]
    assert_folds_as_upstream(*(returning("i8", binary(op, "i8", 12, 2)) for op in ops))


def test_a_truncation_that_breaks_its_flag_is_not_folded():
    body = "%c = arith.constant 200 : i16  %r = arith.trunci %c overflow<nsw> : i16 to i8"
    assert_stays(returning("i8", body), "arith.trunci")


def test_index_ops_fold_only_if_their_width_does_not_matter():
    body = "%a = index.constant 4294967296  %b = index.constant 2  %r = index.divu %a, %b"
    assert_stays(returning("index", body), "index.divu")
