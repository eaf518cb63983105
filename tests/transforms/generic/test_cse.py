import random

import pytest

from support.ir import run_passes, upstream

ARGUMENTS = "%x: i32, %y: i32, %c: i1, %m: memref<4xi32>, %i: index"
USE = '"test.use"(%a, %b) : (i32, i32) -> ()'
LOAD = "memref.load %m[%i] : memref<4xi32>"
CHOICE = (
    "scf.if %c -> i32 {{ %t = arith.{} : i32\n scf.yield %t : i32 }} else {{ scf.yield %x : i32 }}"
)


def function(body, arguments=ARGUMENTS):
    return f"func.func @f({arguments}) {{\n{body}\nreturn\n}}"


def assert_as_upstream(bodies):
    texts = [function(body) for body in bodies]
    assert upstream([run_passes(text, "cse") for text in texts]) == upstream(texts, "-cse")


def test_pairs_of_ops():
    pairs = [
        ("arith.addi %x, %y : i32", "arith.addi %y, %x : i32"),
        ("arith.subi %x, %y : i32", "arith.subi %y, %x : i32"),
        ("arith.addi %x, %y : i32", "arith.addi %x, %y overflow<nsw> : i32"),
        ("arith.addi %x, %y {a, b} : i32", "arith.addi %x, %y {b, a} : i32"),
        ("arith.addi %x, %y {a = 0.0} : i32", "arith.addi %x, %y {a = -0.0} : i32"),
        *[
            (f"arith.addi %x, %y {{a = {a}}} : i32", f"arith.addi %x, %y {{a = {b}}} : i32")
            for a, b in [
                ("0x7F800001 : f32", "0x7FC00001 : f32"),
                ("0x7F800001 : f32", "0x7F800001 : f32"),
                ("0x7FFF8000000000000001 : f80", "0x7FFF8000000000000002 : f80"),
                ("dense<[1, 1]> : vector<2xi8>", "dense<1> : vector<2xi8>"),
            ]
        ],
        ('"test.make"() : () -> i32', '"test.make"() : () -> i32'),
        (CHOICE.format("muli %x, %y"), CHOICE.format("muli %x, %y")),
        (CHOICE.format("muli %x, %y"), CHOICE.format("muli %x, %x")),
    ]
    assert_as_upstream(f"%a = {a}\n%b = {b}\n{USE}" for a, b in pairs)


def test_reads_merge_only_without_a_write_between():
    store = "memref.store %x, %m[%i] : memref<4xi32>"
    between = [
        "",
        store,
        f"scf.if %c {{ {store} }}",
        '"test.any"() : () -> ()',
        "func.call @g() : () -> ()",
    ]
    texts = [
        function(f"%a = {LOAD}\n{op}\n%b = {LOAD}\n{USE}") + "\nfunc.func private @g()"
        for op in between
    ]
    assert [run_passes(text, "cse").count("memref.load") for text in texts] == [1, 2, 2, 2, 2]


def test_a_read_in_a_loop_is_not_the_one_before_it():
    loop = f"scf.for %j = %i to %i step %i {{ %b = {LOAD}\n{USE} }}"
    assert_as_upstream([f"%a = {LOAD}\n{loop}"])


def test_allocations_stay_apart():
    body = "%a = memref.alloc() : memref<i8>\n%b = memref.alloc() : memref<i8>\n"
    assert_as_upstream([body + USE.replace("i32", "memref<i8>"), body])


def test_a_masked_op_is_not_the_unmasked_one():
    reduction = "vector.reduction <add>, %v : vector<4xi32> into i32"
    body = f"%a = {reduction}\n%b = vector.mask %k {{ {reduction} }} : vector<4xi1> -> i32\n{USE}"
    text = function(body, "%v: vector<4xi32>, %k: vector<4xi1>")
    assert run_passes(text, "cse").count("vector.reduction") == 2


@pytest.mark.parametrize("seed", range(2))
def test_random_control_flow(seed):
    generator = random.Random(seed)

    def body():
        lines = ["cf.br ^b0"]
        for block in range(8):
            first, second = generator.choices([f"^b{i}" for i in range(8)] + ["^end"], k=2)
            lines += [
                f"^b{block}: %v{block} = arith.constant {generator.randrange(2)} : i32",
                f'"test.use"(%v{block}) : (i32) -> ()',
                f"cf.cond_br %c, {first}, {second}",
            ]
        return "\n".join([*lines, "^end:"])

    assert_as_upstream([body() for _ in range(15)])


def test_a_user_of_very_many_values():
    names = [f"%v{i}" for i in range(100)]
    ops = "\n".join(f"{name} = arith.constant {i % 3} : i32" for i, name in enumerate(names))
    assert_as_upstream(
        [f'{ops}\n"test.use"({", ".join(names)}) : ({", ".join(["i32"] * 100)}) -> ()']
    )
