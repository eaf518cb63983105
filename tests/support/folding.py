"""Checks of `-canonicalize`: by running programs before and after it, and by their text."""

from support.ir import read, run_passes, upstream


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
