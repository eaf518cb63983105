import pytest

from tilewright.ir.printing import to_text

from support.ir import file_check, read, remarks, run_passes, upstream
from support.mma_snippets import (
    IN_BOUNDS,
    SWAPPED,
    M,
    V,
    cast,
    contract,
    function,
    launch,
    load,
    negated,
    product,
    read_from,
    store,
    vec,
    written_to,
)

PASS = "convert-vector-to-gpu"
BYTES = load("%b", element="i8")
NEGATE = f"%y = arith.negf %x : {V}\n"
ROUND_TRIP = load("%x") + NEGATE + store("%y")
MASK = "%mask = vector.create_mask %i, %i : vector<16x16xi1>\n"
LANE = "%lane = gpu.lane_id\n"

REFUSED = [
    ("on a tensor", read_from("tensor<16x16xf16>")),
    ("is masked", negated(MASK, load("%x", mask=", %mask"))),
    (
        "inside a vector.mask",
        function(
            MASK, load("%x"), NEGATE, f"vector.mask %mask {{ {store('%y')} }} : vector<16x16xi1>"
        ),
    ),
    ("out of bounds", negated(load("%x", attrs="in_bounds = [true, false]"))),
    ("out of bounds", negated(load("%x", at="%c0, %c1", attrs=""))),
    ("out of bounds", negated(load("%x"), attrs="")),
    (
        "different element types",
        negated(
            f"%x = vector.transfer_read %i8[%i, %i], %pad_i8 {{{IN_BOUNDS}}}"
            f" : memref<16x16xi8>, {V}"
        ),
    ),
    ("stride 1", read_from("memref<16x16xf16, strided<[1, 16]>>")),
    ("stride 1", read_from("memref<16x16xf16, strided<[16, ?]>>")),
    ("stride 1", read_from("memref<16x16xf16, affine_map<(i, j) -> (i * 16 + j mod 8)>>")),
    ("is dynamic", read_from("memref<16x?xf16>")),
    ("is dynamic", read_from("memref<16x16xf16, affine_map<(i, j)[s] -> (i * s + j)>>")),
    ("negative", read_from("memref<16x16xf16, strided<[-16, 1], offset: 240>>")),
    ("32 bits", read_from("memref<16x2147483648xf16>")),
    ("contiguous", read_from(M, attrs=f"{IN_BOUNDS}, {SWAPPED.replace('(j, i)', '(i, 0)')}")),
    ("overlap", written_to("memref<16x16xf16, strided<[8, 1]>>")),
    ("cannot hold bf16", negated(load("%x", element="bf16"), element="bf16")),
    (
        "constant matrix cannot hold f64",
        negated(f"%x = arith.constant dense<1.0> : {vec('f64')}", element="f64"),
    ),
    (
        "not all the same",
        negated(f"%x = arith.constant dense<{[[0.0] * 16] * 15 + [[-0.0] * 16]}> : {V}"),
    ),
    (
        "not of a scalar",
        negated(
            f"%x = vector.broadcast %r : vector<16xf16> to {V}", arguments="%r: vector<16xf16>"
        ),
    ),
    ("fixed size", function(ROUND_TRIP).replace(V, "vector<16x[16]xf16>")),
    ("an argument of func.func", negated(arguments=f"%x: {V}")),
    ("the result of arith.maxnumf", negated(load("%a"), f"%x = arith.maxnumf %a, %a : {V}")),
    ("vector.print cannot", function(ROUND_TRIP, f"vector.print %x : {V}")),
    (
        "scf.yield cannot",
        function(ROUND_TRIP, f"%r = scf.execute_region -> {V} {{ scf.yield %y : {V} }}"),
    ),
    (
        "gives a scalar",
        function(
            ROUND_TRIP,
            "%s = vector.contract {indexing_maps = [affine_map<(i, j) -> (i, j)>,"
            " affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> ()>],"
            f' iterator_types = ["reduction", "reduction"]}} %x, %x, %pad_f16 : {V}, {V} into f16\n'
            "vector.print %s : f16",
        ),
    ),
    ("not a sum", product(load("%x"), kind="mul")),
    ("not a product of two", product(load("%x"), layout="mk nk mk")),
    ("factor of another", product(load("%a"), contract("%x", "%a, %a, %a"))),
    ("cannot be accumulated", product(load("%x", element="f32"), factor="f32")),
    ("cannot be accumulated", product(load("%x"), acc="i32")),
    ("must be i8 under", product(load("%x", element="i8"), factor="i8", acc="i32")),
    ("must be i8 under", product(load("%x", element="i32"), factor="i32", acc="i32")),
    (
        "must come from memory",
        product(
            BYTES,
            f"%s = arith.addi %b, %b : {vec('i8')}\n",
            cast("%x", "extsi", "%s", "i8", "i32"),
            factor="i32",
            acc="i32",
        ),
    ),
    (
        "followed by a zero extension",
        product(
            BYTES,
            cast("%s", "extsi", "%b", "i8", "i16"),
            cast("%x", "extui", "%s", "i16", "i32"),
            factor="i32",
            acc="i32",
        ),
    ),
    (
        "only the factors",
        function(
            BYTES,
            cast("%x", "extsi", "%b", "i8", "i32"),
            contract("%d", "%x, %x, %x", "i32", "i32"),
            store("%d", element="i32"),
        ),
    ),
    (
        "differs between",
        negated(LANE, "%j = arith.addi %lane, %i : index\n", load("%x", at="%j, %i")),
    ),
    ("differs between", function(launch(load("%x", at="%tx, %i"), NEGATE, store("%y")))),
    (
        "only some lanes",
        function(
            LANE, f"%first = arith.cmpi eq, %lane, %c0 : index scf.if %first {{{ROUND_TRIP}}}"
        ),
    ),
    ("only some lanes", function(LANE, f"scf.for %k = %c0 to %lane step %c1 {{{ROUND_TRIP}}}")),
    ("outside the gpu.launch", function(load("%x"), launch(NEGATE, store("%y")))),
]


@pytest.mark.parametrize(("reason", "text"), REFUSED, ids=[reason for reason, _ in REFUSED])
def test_a_refused_group_is_left_untouched(reason, text):
    [given] = remarks(text, PASS)
    assert reason in given
    assert run_passes(text, PASS) == to_text(read(text))


CONVERTED = {
    "constants show that a read is in bounds": (
        negated(load("%x", at="%c0, %c0", attrs="")),
        "load_matrix {{.*}} {leadDimension = 16 : index}",
    ),
    "a mask that is all true": (
        negated(
            "%mask = vector.constant_mask [16, 16] : vector<16x16xi1>", load("%x", mask=", %mask")
        ),
        "load_matrix",
    ),
    "a cast that forgets the stride": (
        negated(
            f"%m = memref.cast %f16 : {M} to memref<?x?xf16>", load("%x", "%m", "memref<?x?xf16>")
        ),
        "load_matrix %arg1{{.*}} {leadDimension = 16 : index}",
    ),
    "rows along an outer dimension": (
        read_from(
            "memref<16x3x32xf16>",
            at="%i, %i, %i",
            attrs=f"{IN_BOUNDS}, permutation_map = affine_map<(i, j, k) -> (k, i)>",
        ),
        "{leadDimension = 96 : index, transpose}",
    ),
    "a transposed write": (
        negated(load("%x"), attrs=f"{IN_BOUNDS}, {SWAPPED}"),
        "store_matrix {{.*}} {leadDimension = 16 : index, transpose}",
    ),
    "one load for each role and sign": (
        function(
            BYTES,
            cast("%u", "extui", "%b", "i8", "i32"),
            cast("%s", "extsi", "%b", "i8", "i32"),
            load("%c", element="i32"),
            contract("%d", "%u, %s, %c", "i32", "i32"),
            store("%d", element="i32"),
        ),
        'compute {{.*}}xui8, "AOp">, {{.*}}xsi8, "BOp">',
    ),
    "signed and unsigned division": (
        function(
            load("%x", element="i32"),
            f"%y = arith.divsi %x, %x : {vec('i32')}\n%z = arith.divui %y, %x : {vec('i32')}\n",
            store("%z", element="i32"),
        ),
        "divs",
        "divu",
    ),
    **{
        f"a splat of {bits} keeps its bits": (
            negated(f"%x = arith.constant dense<{bits}> : {V}"),
            f"arith.constant {bits} : f16",
        )
        for bits in ("0x7D01", "0xFC00", "-0.000000e+00")
    },
    "a dead user": (function(ROUND_TRIP, f"%dead = math.exp %x : {V}"), "store_matrix"),
    "a subgroup's own tile, and a splat from the host": (
        function(
            f"%one = arith.constant dense<1.0> : {V}\n%c32 = arith.constant 32 : index\n",
            launch(
                "%warp = arith.divui %tx, %c32 : index\n",
                load("%x", at="%warp, %bx"),
                f"%y = arith.addf %x, %one : {V}\n",
                store("%y"),
            ),
        ),
        "gpu.launch",
        "elementwise addf",
    ),
    "blocks out of order": (
        function(
            "cf.br ^first\n^last:\n",
            store("%y"),
            "cf.br ^end\n^first:\n",
            load("%x"),
            NEGATE,
            "cf.br ^last\n^end:",
        ),
        "store_matrix",
        "load_matrix",
    ),
    "a loop's other arguments and attributes": (
        function(
            load("%x"),
            f"""%r:2 = scf.for unsigned %k = %c0 to %i step %c1
                iter_args(%acc = %x, %n = %c0) -> ({V}, index) {{
              %y = arith.negf %acc : {V}
              %next = arith.addi %n, %k : index
              scf.yield %y, %next : {V}, index
            }} {{tag}}
            vector.transfer_write %r#0, %f16[%r#1, %i] {{{IN_BOUNDS}}} : {V}, {M}""",
        ),
        "%[[R:.*]]:2 = scf.for unsigned {{.*}} -> (index, !gpu.mma_matrix",
        "{tag}",
        "store_matrix %[[R]]#1, %{{.*}}[%[[R]]#0,",
    ),
}


@pytest.mark.parametrize("name", CONVERTED)
def test_converts(name):
    text, *expected = CONVERTED[name]
    after = run_passes(text, PASS)
    assert "vector<16x16xf" not in after and "vector.transfer" not in after
    file_check("\n".join(f"CHECK: {line}" for line in expected), after)


def test_one_refused_group_does_not_stop_another_in_the_same_loop():
    text = function(
        load("%x"),
        f"""%r:2 = scf.for %k = %c0 to %i step %c1 iter_args(%a = %x, %b = %given) -> ({V}, {V}) {{
          %p = arith.negf %a : {V}
          %q = arith.negf %b : {V}
          scf.yield %p, %q : {V}, {V}
        }}""",
        store("%r#0"),
        store("%r#1"),
        arguments=f"%given: {V}",
    )
    expected = "CHECK: negatef\nCHECK: arith.negf\nCHECK: store_matrix\nCHECK: transfer_write"
    file_check(expected, run_passes(text, PASS))


def test_a_plain_copy_is_left_alone():
    text = function(load("%x"), store("%x"))
    assert run_passes(text, PASS) == to_text(read(text))


@pytest.mark.parametrize(
    ("between", "moves"),
    [
        ("%t = memref.load %f16[%i, %c1] : memref<16x16xf16>", True),
        ("memref.store %pad_f16, %f16[%i, %c1] : memref<16x16xf16>", False),
        ("gpu.barrier", False),
        ('"test.unknown"() : () -> ()', False),
    ],
)
def test_a_transposed_read_moves_only_past_ops_that_write_nothing(between, moves):
    transpose = f"\n%y = vector.transpose %x, [1, 0] : {V} to {V}\nvector.print %y : {V}"
    after = run_passes(function(load("%x"), between, transpose), PASS)
    assert "vector.transpose" not in after and after.count("transfer_read") == 1
    marker = next(word for word in between.split() if "." in word).split("(")[0]
    assert (after.index("transfer_read") > after.index(marker)) == moves


def test_a_refused_contract_gains_no_transposes():
    text = function(
        contract("%d", "%x, %x, %x", layout="km nk mn"), store("%d"), arguments=f"%x: {V}"
    )
    assert run_passes(text, PASS) == to_text(read(text))


def test_output_equals_upstreams_for_every_layout_of_a_contract():
    texts = [
        function(
            *(
                load(f"%{name}", at=at)
                for name, at in zip("abc", ("%i, %c0", "%c0, %i", "%i, %i"), strict=True)
            ),
            contract("%d", "%a, %b, %c", layout=f"{lhs} {rhs} {acc}"),
            store("%d"),
        )
        for lhs in ("mk", "km")
        for rhs in ("kn", "nk")
        for acc in ("mn", "nm")
    ]
    ours = upstream([run_passes(text, PASS) for text in texts], "-canonicalize")
    for got, want in zip(ours, upstream(texts, f"-{PASS}", "-canonicalize"), strict=True):
        assert "subgroup_mma_compute" in got
        assert _stored_expression(got) == _stored_expression(want)


def _stored_expression(text):
    def tree(op):
        operands = [getattr(value, "op", None) or value.index for value in op.operands]
        return (
            op.name,
            op.properties,
            [each if isinstance(each, int) else tree(each) for each in operands],
        )

    return tree(read(text).body.block.first_op.body.block.last_op.prev_op)


def test_wmma_is_the_default():
    assert "store_matrix" in run_passes(function(ROUND_TRIP), PASS + "{use-nvgpu=false}")
