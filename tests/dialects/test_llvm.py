import pytest

from support.ir import assert_round_trips, expect_rejected, run_passes

ARGUMENTS = "%f: f32, %b: i8, %v: vector<4xi8>, %s: vector<[4]xi8>, %i: index, %e: f8E5M2"


def function(*ops):
    return f"func.func @f({ARGUMENTS}) {{\n" + "\n".join(ops) + "\nreturn\n}"


def test_round_trip():
    assert_round_trips(
        function(
            'llvm.call_intrinsic "llvm.fma"(%f, %f, %f) : (f32, f32, f32) -> f32',
            'llvm.call_intrinsic "llvm.trap"() {note} : () -> ()',
            'llvm.call_intrinsic "llvm.sqrt"(%f) {fastmathFlags = #llvm.fastmath<nnan, afn>}'
            " : (f32) -> f32",
            'llvm.call_intrinsic "llvm.sqrt"(%f) {fastmathFlags = #llvm.fastmath<fast>}'
            " : (f32) -> f32",
            "llvm.bitcast %v : vector<4xi8> to f32",
            "llvm.bitcast %s : vector<[4]xi8> to vector<[1]xi32>",
            "llvm.zext %b : i8 to i32",
            "llvm.zext nneg %s : vector<[4]xi8> to vector<[4]xi16>",
            "llvm.mlir.undef : vector<[4]xf16>",
            "llvm.mlir.poison : i32",
            "llvm.mlir.constant(true) : i1",
            "llvm.mlir.constant(-42) : i64",
            "llvm.mlir.constant(1 : index) : i32",
            "llvm.mlir.constant(0xFF800000 : f32) : f32",
            "llvm.mlir.constant(2.0 : f8E8M0FNU) : i8",
            "llvm.mlir.constant(dense<[1, 2]> : vector<2xi32>) : vector<2xi32>",
        )
    )


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ('llvm.call_intrinsic "sqrt"(%f) : (f32) -> f32', "starts with 'llvm.'"),
        ('llvm.call_intrinsic "llvm.x"(%i) : (index) -> ()', "index is not a type that LLVM has"),
        ('llvm.call_intrinsic "llvm.x"() : () -> (i8, i8)', "at most one result"),
        ('llvm.call_intrinsic "llvm.x"() ["cold"()] : () -> ()', "operand bundles"),
        (
            '"llvm.call_intrinsic"(%f) <{intrin = "llvm.x", op_bundle_sizes = array<i32: 1>,'
            " operandSegmentSizes = array<i32: 0, 1>}> : (f32) -> ()",
            "operand bundles",
        ),
        ("llvm.bitcast %b : i8 to i32", "differ in size"),
        ("llvm.bitcast %s : vector<[4]xi8> to i32", "differ in size"),
        ("llvm.bitcast %e : f8E5M2 to i8", "not a type that LLVM has"),
        ("llvm.zext %b : i8 to i8", "a wider one"),
        ("llvm.zext %f : f32 to i64", "a wider one"),
        ("llvm.zext %v : vector<4xi8> to i32", "differ in shape"),
        ("llvm.mlir.undef : vector<2x2xf32>", "not a type that LLVM has"),
        ("llvm.mlir.poison : ui8", "not a type that LLVM has"),
        ("llvm.mlir.constant(1 : i32) : f32", "cannot give a constant"),
        ("llvm.mlir.constant(1.0 : f32) : i8", "cannot give a constant"),
        ("llvm.mlir.constant(1 : i32) : vector<1xi32>", "cannot give a constant"),
        ("llvm.mlir.constant(dense<1> : vector<2xi8>) : vector<4xi8>", "cannot give a constant"),
    ],
)
def test_rejected(op, message):
    expect_rejected(function(op), message)


def test_an_unused_intrinsic_call_stays():
    call = 'llvm.call_intrinsic "llvm.readcyclecounter"() : () -> i64'
    result = run_passes(function(call, call, "llvm.zext %b : i8 to i32"), "cse")
    assert result.count("llvm.call_intrinsic") == 2
    assert "llvm.zext" not in result


DECLARATIONS = """llvm.func @printf(!llvm.ptr, ...) -> i32
llvm.func @g(i32, !llvm.ptr<3>, vector<2xf32>) attributes {note}"""


def test_declarations_round_trip():
    assert_round_trips(DECLARATIONS)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("!llvm.ptr, ...", "..., i32", "must come last"),
        ("-> i32", "-> index", "index is not supported"),
        ("-> i32", "{ }", "only a plain declaration"),
        ("{note}", "{linkage = #llvm.linkage<weak>}", "only a plain declaration"),
    ],
)
def test_rejected_declarations(old, new, message):
    expect_rejected(DECLARATIONS.replace(old, new), message)
