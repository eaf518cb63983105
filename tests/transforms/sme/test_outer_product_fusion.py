import re
from dataclasses import replace

import pytest

import tilewright as tw
from tilewright.transforms.rewrite import ignore_remark
from tilewright.transforms.sme.outer_product_fusion import arm_sme_outer_product_fusion

from support.checking import expect
from support.growth import calls_made
from support.ir import file_check, read, remarks, run_passes, upstream
from support.programs import OuterProducts, sample
from support.sme import Step, chain

FUSION = "arm-sme-outer-product-fusion"
HALF, BYTE = Step(), Step("i8", "extsi", "extsi")
SIGNS = {
    "s": ("extsi", "extsi"),
    "u": ("extui", "extui"),
    "su": ("extsi", "extui"),
    "us": ("extui", "extsi"),
}
# The step, the tile's element, and the op that it becomes.
FORMS = [
    (HALF, "f32", "fmop{}_2way"),
    (Step("bf16"), "f32", "fmop{}_2way"),
    *((Step("i16", *SIGNS[signs]), "i32", signs + "mop{}_2way") for signs in "su"),
    *((Step("i8", *SIGNS[signs]), "i32", signs + "mop{}_4way") for signs in SIGNS),
    *((Step("i16", *SIGNS[signs]), "i64", signs + "mop{}_4way") for signs in SIGNS),
]
ROW, TILE = "vector<[4]xf32>", "vector<[4]x[4]xf32>"


def products(text):
    return re.findall(r"arm_sme\.(\w+)", text)


def computation(text):
    """What each result is computed from, whatever the order of the ops."""
    block = read(text).body.block.first_op.body.block
    trees = {argument: argument.index for argument in block.args}
    for op in block.ops:
        tree = op.name, op.properties, op.result_types, [trees[each] for each in op.operands]
        trees.update(dict.fromkeys(op.results, tree))
    return tree


@pytest.mark.first_tier("add-True-*", "sub-False-step0-*")
@pytest.mark.parametrize(("step", "wide", "name"), FORMS)
@pytest.mark.parametrize(("kind", "masked"), [("add", True), ("sub", False)])
def test_every_form_fuses_and_keeps_its_meaning(step, wide, name, kind, masked):
    before = chain([replace(step, kind=kind, masked=masked)] * int(name[-4]), wide)
    after = run_passes(before, FUSION)
    assert products(after) == [name.format(kind[0])]
    assert "arith.ext" not in after
    allowed = {"same", "rounding"} if wide == "f32" else {"same"}
    assert tw.check(before, after, trials=3).kind in allowed


def beside_upstream(chains):
    """Both are canonicalized, because mlir-opt's pass also folds masks."""
    ours = upstream([run_passes(text, FUSION) for text in chains], "-canonicalize")
    return zip(ours, upstream(chains, f"-{FUSION}", "-canonicalize"), strict=True)


def test_generated_chains_fuse_exactly_as_upstream():
    control = "loops", "branches", "blocks"
    chains = sample(OuterProducts.programs([*control, "extractions", "two steps", "constants"]), 20)
    pairs = list(beside_upstream(chains))
    assert sum("way" in ours for ours, _ in pairs) >= 3
    for ours, theirs in pairs:
        assert computation(ours) == computation(theirs)


def test_chains_of_extractions_fuse_exactly_as_upstream():
    sources = ["row", "dynamic row", "half"] * 3
    forms = FORMS[::3]  # one for each pair of widths
    chains = [chain([replace(step, source=s) for s in sources], wide) for step, wide, _ in forms]
    for ours, theirs in beside_upstream(chains):
        assert "way" in ours
        assert computation(ours) == computation(theirs)


def test_chains_with_some_extractions_fuse_further_than_upstream():
    row = replace(HALF, source="row")
    chains = [chain([row, HALF, HALF, row]), chain([HALF, HALF, row, row])]
    saved = [
        len(products(theirs)) - len(products(ours)) for ours, theirs in beside_upstream(chains)
    ]
    assert saved == [0, 1]


@pytest.mark.parametrize("length", [1, 3, 5, 8, 11])
def test_what_is_left_over_comes_first(length):
    for step, wide, ways, name in (HALF, "f32", 2, "fmopa_2way"), (BYTE, "i32", 4, "smopa_4way"):
        after = run_passes(chain([step] * length, wide), FUSION)
        assert products(after) == ["outerproduct"] * (length % ways) + [name] * (length // ways)


@pytest.mark.parametrize(
    ("steps", "wide", "reason"),
    [
        ([HALF], "f32", "1 of 2 products found: no outer product comes before"),
        ([BYTE] * 3, "i32", "3 of 4 products found: no outer product comes before"),
        ([replace(HALF, returned=True), HALF], "f32", "has other uses"),
        ([BYTE, replace(BYTE, returned=True), BYTE, BYTE], "i32", "has other uses"),
        ([HALF, replace(HALF, kind="sub")], "f32", "one adds and another subtracts"),
        ([replace(BYTE, kind="sub"), *[BYTE] * 3], "i32", "one adds and another subtracts"),
        ([replace(HALF, masked=True), HALF], "f32", "one has masks and another has none"),
        ([*[BYTE] * 3, replace(BYTE, masked=True)], "i32", "one has masks and another has none"),
        ([Step("bf16"), HALF], "f32", "not extended in the same way"),
        ([replace(BYTE, lhs="extui"), *[BYTE] * 3], "i32", "not extended in the same way"),
        ([replace(BYTE, rhs="extui"), *[BYTE] * 3], "i32", "not extended in the same way"),
        ([replace(BYTE, narrow="i16"), *[BYTE] * 3], "i32", "not extended in the same way"),
        ([Step("i16", "extsi", "extui")] * 4, "i32", "no widening product"),
        ([Step("f32")] * 2, "f64", "no widening product"),
        ([HALF] * 4, "f64", "no widening product"),
        ([Step("f8E5M2")] * 4, "f32", "no widening product"),
        ([BYTE] * 4, "i16", "no widening product"),
        ([BYTE] * 4, "i64", "no widening product"),
    ],
)
def test_refusals(steps, wide, reason):
    text = chain(steps, wide)
    assert products(run_passes(text, FUSION)) == ["outerproduct"] * len(steps)
    assert reason in remarks(text, FUSION)[-1]


def with_halves(body):
    """A function in which %x is an extended f16 vector, %y an extended bf16, and %v neither."""
    return f"""
    func.func @f(%h: vector<[4]xf16>, %b: vector<[4]xbf16>, %v: {ROW}, %t: {TILE}, %n: index)
        -> {TILE} {{
      %x = arith.extf %h : vector<[4]xf16> to {ROW}
      %y = arith.extf %b : vector<[4]xbf16> to {ROW}
      {body}
    }}"""


def product(acc, operands="%x, %x"):
    return f"arm_sme.outerproduct {operands} acc({acc}) : {ROW}, {ROW}"


@pytest.mark.parametrize(
    ("operands", "reasons"),
    [
        ("%v, %v", set()),
        ("%x, %v", {"only one operand comes from an extension"}),
        ("%x, %y", {"no widening product has these types and extensions"}),
    ],
)
def test_both_operands_must_be_extended_from_one_type(operands, reasons):
    body = f"%0 = {product('%t', operands)} \n %1 = {product('%0', operands)} \n return %1 : {TILE}"
    assert products(run_passes(with_halves(body), FUSION)) == ["outerproduct"] * 2
    assert set(remarks(with_halves(body), FUSION)) == reasons


def test_a_use_that_is_dead_does_not_count():
    text = with_halves(f"""
        %0 = {product("%t")}
        %dead = arm_sme.copy_tile %0 : {TILE}
        %1 = {product("%0")}
        return %1 : {TILE}""")
    assert products(run_passes(text, FUSION)) == ["fmopa_2way"]


def test_chains_cross_blocks_but_not_loop_carried_values():
    text = with_halves(f"""
        // CHECK-SAME: %[[T:[^:]*]]: vector<[4]x[4]xf32>
        %outside = {product("%t")}
        %first = {product("%t")}
        // CHECK: %[[FIRST:.*]] = arm_sme.outerproduct
        // CHECK-NEXT: scf.for {{{{.*}}}} iter_args(%[[CARRIED:.*]] = %[[FIRST]])
        %r = scf.for %i = %n to %n step %n iter_args(%carried = %first) -> {TILE} {{
          // CHECK: arm_sme.fmopa_2way {{{{.*}}}} acc(%[[T]])
          %inside = {product("%outside")}
          "test.use"(%inside) : ({TILE}) -> ()
          // CHECK: arm_sme.outerproduct {{{{.*}}}} acc(%[[CARRIED]])
          %next = {product("%carried")}
          scf.yield %next : {TILE}
        }}
        // CHECK-NOT: arm_sme
        %0 = {product("%r")}
        // CHECK: cf.br
        cf.br ^exit
      ^exit:
        // CHECK: arm_sme.fmopa_2way
        %1 = {product("%0")}
        return %1 : {TILE}""")
    file_check("// CHECK: func.func\n" + text, run_passes(text, FUSION))


@pytest.mark.parametrize(
    ("inner", "outer", "expected"),
    [
        ("extsi", "extsi", ["smopa_4way"]),
        ("extui", "extui", ["umopa_4way"]),
        ("extsi", "extui", ["umopa_2way"] * 2),
    ],
)
def test_extensions_in_two_steps(inner, outer, expected):
    before = re.sub(
        r"(%\w+) = arith\.\w+ (%\w+) : (\S+) to",
        rf"\1_mid = arith.{inner} \2 : \3 to vector<[4]xi16>"
        rf"\n\1 = arith.{outer} \1_mid : vector<[4]xi16> to",
        chain([BYTE] * 4, "i32"),
    )
    after = run_passes(before, FUSION)
    assert products(after) == expected
    expect("same", before, after, trials=8)


def test_only_shared_attributes_are_kept():
    steps = [replace(HALF, attributes=f"{{tile_id = 2 : i32, step = {n}}}") for n in range(2)]
    assert "acc(%t0) {tile_id = 2 : i32} :" in run_passes(chain(steps), FUSION)


def test_extraction_keeps_its_position_and_the_extension_its_flags():
    text = f"""
    // CHECK: func.func @f(%[[S:.*]]: vector<2x3x4x[4]xf16>, %[[I:.*]]: index)
    func.func @f(%s: vector<2x3x4x[4]xf16>, %i: index) -> ({ROW}, vector<2x3x4x[4]xf32>) {{
      // CHECK-NEXT: %[[ALL:.*]] = arith.extf %[[S]]
      // CHECK-NEXT: %[[ROWS:.*]] = vector.extract %[[S]][1, %[[I]]] : vector<4x[4]xf16>
      // CHECK-NEXT: %[[ROW:.*]] = vector.extract %[[ROWS]][3] : vector<[4]xf16>
      // CHECK-NEXT: %[[WIDE:.*]] = arith.extf %[[ROW]] fastmath<contract>
      // CHECK-NEXT: return %[[WIDE]], %[[ALL]]
      %all = arith.extf %s fastmath<contract> : vector<2x3x4x[4]xf16> to vector<2x3x4x[4]xf32>
      %rows = vector.extract %all[1, %i] : vector<4x[4]xf32> from vector<2x3x4x[4]xf32>
      %row = vector.extract %rows[3] : {ROW} from vector<4x[4]xf32>
      return %row, %all : {ROW}, vector<2x3x4x[4]xf32>
    }}"""
    file_check(text, run_passes(text, FUSION))


@pytest.mark.parametrize(
    ("shape", "position", "part"),
    [
        ("2x[4]", "0, 0", "i32"),
        ("2x4", "0", "vector<4xi32>"),
        ("2x[4]x[4]", "0", "vector<[4]x[4]xi32>"),
    ],
)
def test_other_extractions_stay(shape, position, part):
    text = f"""func.func @f(%s: vector<{shape}xi8>) -> {part} {{
      %0 = arith.extsi %s : vector<{shape}xi8> to vector<{shape}xi32>
      %1 = vector.extract %0[{position}] : {part} from vector<{shape}xi32>
      return %1 : {part}
    }}"""
    assert run_passes(text, FUSION) == run_passes(text)
    assert "one scalable dimension" in remarks(text, FUSION)[0]


def shared_operands(length):
    lines = [f"%t{n + 1} = {product(f'%t{n}' if n else '%t')}" for n in range(length)]
    return with_halves("\n".join([*lines, f"return %t{length} : {TILE}"]))


def own_operands(length):
    return chain([replace(BYTE, source="row", masked=True)] * length, "i32")


@pytest.mark.parametrize(("program", "length"), [(shared_operands, 64), (own_operands, 16)])
def test_work_grows_linearly(program, length):
    def calls(length):
        module = read(program(length))
        count = calls_made(arm_sme_outer_product_fusion().run, module, ignore_remark)
        assert not any(op.name == "arm_sme.outerproduct" for op in module.walk())
        return count

    assert calls(4 * length) < 4.2 * calls(length)
