"""Checks of `-canonicalize`: by running programs before and after it, and by their text."""

from pathlib import Path

from support.ir import read, run_passes, upstream
from support.oracles import mlir_opt, program, run

_LOWERING = [
    "-convert-vector-to-scf",
    "-convert-scf-to-cf",
    "-convert-vector-to-llvm",
    "-convert-to-llvm",
    "-reconcile-unrealized-casts",
]


def printed_by(text):
    """What `@main` prints under mlir-runner."""
    library = Path(program("mlir-runner-22")).resolve().parents[1] / "lib"
    utilities = next(library.glob("libmlir_c_runner_utils.so*"))
    flags = "-entry-point-result=void", f"-shared-libs={utilities}"
    return run("mlir-runner-22", *flags, stdin=mlir_opt(text, *_LOWERING)).splitlines()


def op_names(text):
    return [op.name for op in read(text).walk()]


def assert_folds_as_upstream(*texts):
    """Each text changes, to just what mlir-opt makes of it."""
    ours = upstream([run_passes(text, "canonicalize") for text in texts])
    for got, want, before in zip(
        ours, upstream(texts, "-canonicalize"), upstream(texts), strict=True
    ):
        assert got == want != before


def assert_stays(text, name):
    """The op of this name is not folded, and the output is valid."""
    (after,) = upstream([run_passes(text, "canonicalize")])
    assert op_names(after).count(name) == op_names(text).count(name) > 0


def returning(type, body, arguments=""):
    """A function that returns `%r`."""
    return f"func.func @f({arguments}) -> {type} {{\n{body}\nreturn %r : {type}\n}}"
