import pytest

import tilewright as tw

from support.running import assert_prints_as_runner, expect_fault, main, printed

FLOATS = "[[[0.1, -0.0, 60000.0], [1.0e-5, 2.5, 1024.0]], [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]]"
MEMREFS = [
    *((name.upper(), f"2x2x3x{name}", FLOATS) for name in ("f16", "bf16", "f32", "f64")),
    *((f"I{bits}", f"1x3xi{bits}", "[[65, 66, 67]]") for bits in (8, 16, 32, 64)),
    ("Ind", "2xindex", "[-1, 2]"),
    ("F32", "4xf32", "[0x7FC00000, 0xFFC00000, 0xFF800000, 1234567.0]"),
    ("F32", "f32", "1.5"),
    ("ShapeF32", "3x1xf32", "1.5"),
    ("1dI32", "2xi32", "[-1, 2]"),
    ("2dF32", "3x1xf32", "1.5"),
]


def test_memrefs_print_as_under_the_runner():
    declarations, body = {}, ""
    for i, (name, shape, values) in enumerate(MEMREFS):
        element, rank = shape.rpartition("x")[2] or "index", name[0]
        taken = f"memref<{'?x' * int(rank) if rank.isdigit() else '*x'}{element}>"
        declarations[i] = f"memref.global @g{i} : memref<{shape}> = dense<{values}>"
        declarations[name] = (
            f"func.func private @printMemref{name}({taken}) attributes {{llvm.emit_c_interface}}"
        )
        body += f"""%g{i} = memref.get_global @g{i} : memref<{shape}>
            %u{i} = memref.cast %g{i} : memref<{shape}> to {taken}
            call @printMemref{name}(%u{i}) : ({taken}) -> ()\n"""
    assert_prints_as_runner(main(body, "\n".join(declarations.values())))


def test_numbers_and_punctuation_print_as_under_the_runner():
    numbers = [
        ("I64", "i64", -3),
        ("U64", "i64", -3),
        ("F32", "f32", 0.1),
        ("F64", "f64", "1.0e100"),
    ]
    declarations = body = ""
    for (name, type, number), mark in zip(
        numbers, ("Open", "Comma", "Close", "Newline"), strict=True
    ):
        declarations += (
            f"func.func private @print{name}({type})\nfunc.func private @print{mark}()\n"
        )
        body += f"""%{name} = arith.constant {number} : {type}
            call @print{name}(%{name}) : ({type}) -> ()
            call @print{mark}() : () -> ()\n"""
    assert_prints_as_runner(main(body, declarations))


@pytest.mark.parametrize("name", ["setArmSVLBits", "setArmVLBits"])
def test_a_program_sets_its_vector_length(name):
    text = f"""func.func private @{name}(i32)
    func.func @ones() -> vector<[2]xi8> {{
        %v = arith.constant dense<1> : vector<[2]xi8>
        return %v : vector<[2]xi8>
    }}
    func.func @main(%bits: i32) -> vector<[2]xi8> {{
        %before = call @ones() : () -> vector<[2]xi8>
        call @{name}(%bits) : (i32) -> ()
        %after = call @ones() : () -> vector<[2]xi8>
        return %after : vector<[2]xi8>
    }}"""
    assert len(tw.run(text, 512, vscale=2)) == 8
    expect_fault(text, "not 100", 100)


def test_a_vector_from_before_a_change_of_length_is_an_error():
    body = """%old = arith.constant dense<1> : vector<[2]xi8>
        %bits = arith.constant 256 : i32
        call @setArmVLBits(%bits) : (i32) -> ()
        %new = arith.constant dense<1> : vector<[2]xi8>
        %sum = arith.addi %old, %new : vector<[2]xi8>"""
    expect_fault(main(body, "func.func private @setArmVLBits(i32)"), "vector length")


def test_an_empty_memref_prints_no_element():
    body = """%a = memref.alloc() : memref<0xf32>
        call @printMemref1dF32(%a) : (memref<0xf32>) -> ()"""
    text = main(body, "func.func private @printMemref1dF32(memref<0xf32>)")
    assert printed(text).endswith("sizes = [0] strides = [1] data = \n[]\n")


@pytest.mark.parametrize("name", ["launch", "printF32", "printMemrefI64", "printNewline"])
def test_other_declarations_cannot_be_called(name):
    body = f"%x = arith.constant 1 : i64\ncall @{name}(%x) : (i64) -> ()"
    expect_fault(main(body, f"func.func private @{name}(i64)"), f"@{name} has no body")
