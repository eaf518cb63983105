"""Programs for the checker's tests, and ways to run it."""

import pytest

import tilewright as tw


def function(signature, *lines):
    """`@f`, which returns `%r` if the signature has a result."""
    _, arrow, result = signature.rpartition(") -> ")
    ending = f"return %r : {result}" if arrow else "return"
    return "\n  ".join([f"func.func @f{signature} {{", *lines, ending]) + "\n}\n"


def mutated(text, old, new):
    assert old in text
    return text.replace(old, new, 1)


def expect(kind, before, after, *phrases, **options):
    verdict = tw.check(before, after, **options)
    assert verdict.kind == kind, verdict
    for phrase in phrases:
        assert phrase in str(verdict)
    return verdict


@pytest.fixture
def check_command(command, tmp_path):
    """Runs `tilewright check` in an empty folder. The keyword a="..." first writes a.mlir."""

    def run(*arguments, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.mlir").write_text(text)
        return command("check", *arguments)

    return run


ADD = function("(%a: f32, %b: f32) -> f32", "%r = arith.addf %a, %b : f32")
SUBTRACT = mutated(ADD, "addf", "subf")
LEFT_SUM, RIGHT_SUM = (
    function(
        "(%a: f32, %b: f32, %c: f32) -> f32",
        f"%t = arith.addf {first}, %b : f32",
        f"%r = arith.addf %t, {last} : f32",
    )
    for first, last in (("%a", "%c"), ("%c", "%a"))
)
OPAQUE = function("(%a: f32)", '"test.use"(%a) : (f32) -> ()')
UNREADABLE = function("(%a: f32)", "test.use %a : f32")


def touched(text):
    """With a dead op, so that the first function does not count as unchanged."""
    return mutated(text, "{\n", "{ %unused = arith.constant 0 : i1\n")
