"""Memory that outlasts a call."""

from support.checking import (
    check_command,  # noqa: F401
    expect,
    function,
    mutated,
)

GLOBAL = 'memref.global "private" @g : memref<2xi32> = dense<7>\n'
ACCESS = "%c = arith.constant 1 : index", "%g = memref.get_global @g : memref<2xi32>"
GETTER = function("() -> i32", *ACCESS, "%r = memref.load %g[%c] : memref<2xi32>")
SETTER = function("(%x: i32)", *ACCESS, "memref.store %x, %g[%c] : memref<2xi32>")
SETTER = mutated(SETTER, "@f", "@set")
FOLDED = function("() -> i32", "%r = arith.constant 7 : i32")


def test_a_global_may_be_folded_only_if_nothing_stores_to_it():
    expect("same", GLOBAL + GETTER, GLOBAL + FOLDED)
    expect("same", GLOBAL + GETTER + SETTER, GLOBAL + GETTER + SETTER)
    expect("differs", GLOBAL + GETTER + SETTER, GLOBAL + FOLDED + SETTER, "@g = ")


def test_the_contents_of_a_global_are_saved(check_command):  # noqa: F811
    files = {"a": GLOBAL + GETTER + SETTER, "b": GLOBAL + FOLDED + SETTER, "c": FOLDED}
    assert check_command("a.mlir", "b.mlir", "--save", "bug.json", **files)[0] == 1
    assert check_command("--replay", "bug.json")[0] == 1
    assert check_command("a.mlir", "a.mlir", "--replay", "bug.json")[0] == 0
    status, _, error = check_command("a.mlir", "c.mlir", "--replay", "bug.json")
    assert status == 2
    assert "another definition of @g" in error


def test_only_a_private_global_may_be_dropped_or_changed_unseen():
    public = mutated(GLOBAL, '"private" ', "")
    expect("same", GLOBAL + FOLDED, FOLDED)
    expect("same", public + FOLDED, public + FOLDED)
    expect("undecided", public + FOLDED, FOLDED, "public global @g")
    expect("undecided", public + FOLDED, mutated(public, "<7>", "<8>") + FOLDED, "initial value")


def test_two_returned_buffers_may_not_become_one():
    before = """func.func @f(%x: i32) -> (memref<i32>, memref<i32>) {
      %a = memref.alloc() : memref<i32>
      %b = memref.alloc() : memref<i32>
      memref.store %x, %a[] : memref<i32>
      memref.store %x, %b[] : memref<i32>
      return %a, %b : memref<i32>, memref<i32>
    }"""
    merged = mutated(before, "return %a, %b", "return %a, %a")
    expect("differs", before, merged, "an alias of result #0")
    expect("differs", merged, before)
    expect("same", merged, mutated(before, "return %a, %b", "return %b, %b"))
