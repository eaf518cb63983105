import pytest

from tilewright.dialects import arith

from support.ir import assert_round_trips, read
from support.snippets import assert_both_reject, function

SHAPES = {"": "{}", "v.": "vector<2x4x{}>", "s.": "vector<[4]x{}>", "t.": "tensor<?x4x{}>"}

# `%x` is an operand of the first element type, and `X`, `Y` are the two types.
FORMS = [
    *(
        (f"{name} %x, %x {flags} : X", "i8", "")
        for names, all_flags in {
            "addi subi muli shli": ["", "overflow<nsw>", "overflow<nsw, nuw>"],
            "divsi divui shrsi shrui": ["", "exact"],
            "andi ori xori maxsi maxui minsi minui remsi remui": [""],
            "ceildivsi ceildivui floordivsi mulsi_extended mului_extended": ["{a.b}"],
        }.items()
        for name in names.split()
        for flags in all_flags
    ),
    *((f"{name}f %x, %x : X", "bf16", "") for name in ["add", "sub", "mul", "div", "rem"]),
    *(
        (f"{name}f %x, %x fastmath<nnan,contract> : X", "f32", "")
        for name in ["add", "maximum", "maxnum", "minimum", "minnum"]
    ),
    ("addi %x, %x : X", "index", ""),
    ("addui_extended %x, %x : X, Y", "i64", "i1"),
    ("negf %x fastmath<fast> {a.b = 1} : X", "f64", ""),
    *((f"cmpi {predicate}, %x, %x : X", "index", "") for predicate in arith.CMPI_PREDICATES),
    *((f"cmpf {predicate}, %x, %x : X", "f16", "") for predicate in arith.CMPF_PREDICATES),
    ("cmpf olt, %x, %x fastmath<ninf> {a.b} : X", "f32", ""),
    ("select %i1, %x, %x : X", "f32", ""),
    ("select %x, %x, %x : X, X", "i1", ""),
    *((f"truncf %x {mode} : X to Y", "f32", "f8E4M3FN") for mode in arith.ROUNDING_MODES),
    ("truncf %x upward fastmath<nsz> : X to Y", "f32", "f16"),
    ("truncf %x fastmath<none> : X to Y", "f32", "f16"),
    ("trunci %x overflow<nuw> : X to Y", "i32", "i4"),
    ("extf %x fastmath<contract> : X to Y", "f4E2M1FN", "f32"),
    ("scaling_extf %x, %x fastmath<fast> : X, X to Y", "f8E8M0FNU", "f32"),
    ("scaling_truncf %x, %x toward_zero : X, X to Y", "f32", "f4E2M1FN"),
    ("scaling_truncf %x, %x : X, X to Y", "f32", "f4E2M1FN"),
    *(
        (f"{name} %x : X to Y", source, target)
        for names, source, target in [
            ("extsi extui", "i1", "i8"),
            ("trunci", "i8", "i1"),
            ("extf", "f16", "f32"),
            ("truncf", "f32", "bf16"),
            ("sitofp uitofp bitcast", "i32", "f32"),
            ("fptosi fptoui bitcast", "f16", "i16"),
            ("index_cast index_castui", "index", "i32"),
            ("index_cast index_castui", "i64", "index"),
        ]
        for name in names.split()
    ),
]


@pytest.mark.parametrize("shape", SHAPES)
def test_every_op_round_trips(shape):
    lines = [
        f"arith.{form}".replace("X", SHAPES[shape].format(x))
        .replace("Y", SHAPES[shape].format(y))
        .replace("%x", f"%{shape}{x}")
        for form, x, y in FORMS
    ]
    assert_round_trips(function("\n".join(lines)))


def test_the_forms_cover_the_dialect():
    covered = {f"arith.{form.split()[0]}" for form, _, _ in FORMS} | {"arith.constant"}
    assert covered == {op.name for op in arith.DIALECT.operations}


def test_constants_and_rarer_types_round_trip():
    assert_round_trips(
        function("""
        arith.constant true
        arith.constant {a.b} -1 : i4
        arith.constant 1.5 : bf16
        arith.constant dense<3> : vector<[4]x2xindex>
        arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
        arith.index_cast %m.i32 : memref<4xi32> to memref<4xindex>
        arith.bitcast %m.i32 : memref<4xi32> to memref<4xf32>
        arith.select %i1, %m.i32, %m.i32 : memref<4xi32>
        %u = "a.b"() : () -> tensor<*xf16>
        arith.cmpf oeq, %u, %u : tensor<*xf16>
        """)
    )


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("arith.addi %f32, %f32 : f32", "expected signless integers or indices"),
        ("arith.addi %ui8, %ui8 : ui8", "expected signless integers or indices"),
        ("arith.addf %m.f32, %m.f32 : memref<4xf32>", "expected floats"),
        ("arith.extsi %i8 : i8 to i8", "must be wider"),
        ("arith.extui %index : index to i128", "expected signless integers"),
        ("arith.extf %f16 : f16 to bf16", "must be wider"),
        ("arith.truncf %f16 : f16 to f32", "must be narrower"),
        ("arith.trunci %s.i8 : vector<[4]xi8> to vector<4xi1>", "same shape"),
        ("arith.sitofp %i8 : i8 to vector<1xf32>", "same shape"),
        ("arith.fptosi %f32 : f32 to f16", "expected signless integers"),
        ("arith.bitcast %f32 : f32 to i16", "as wide as"),
        ("arith.index_cast %i8 : i8 to i16", "must be index"),
        (
            "arith.scaling_extf %f16, %s.f16 : f16, vector<[4]xf16> to f32",
            "same shape",
        ),
        ("arith.addui_extended %i8, %i8 : i8, i8", "must have type i1"),
        ("arith.cmpi olt, %i8, %i8 : i8", "expected one of"),
        ('"arith.cmpf"(%f32, %f32) <{predicate = 16}> : (f32, f32) -> i1', "no predicate 16"),
        ('"arith.truncf"(%f32) <{roundingmode = 5 : i32}> : (f32) -> f16', "no rounding mode 5"),
        ("arith.select %s.i1, %v.f32, %v.f32 : vector<[4]xi1>, vector<2x4xf32>", "the condition"),
        ("arith.constant 1 : ui8", "must be signless"),
        ('arith.constant "text"', "the value must be"),
        ('"arith.constant"() <{value = 1 : i8}> : () -> i16', "the value has type i8"),
        ("arith.constant dense<[0.0, -0.0]> : vector<[2]xf32>", "scalable"),
    ],
)
def test_invalid_ops_are_rejected(op, message):
    assert_both_reject(function(op), message)


def test_constant_int_reads_both_kinds_of_constant_and_nothing_else():
    module = read("""
        %0 = arith.constant -3 : i8
        %1 = index.constant 7
        %2 = arith.constant 1.0 : f32
        %3 = ub.poison : i8
        %4 = "a.b"() <{value = 1}> : () -> i64
    """)
    assert [arith.constant_int(op.results[0]) for op in module.ops] == [-3, 7, None, None, None]
