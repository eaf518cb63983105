"""Running passes in this process, and holding IR against mlir-opt and FileCheck."""

import re
import tempfile

import pytest

from tilewright.ir.diagnostics import LocatedError
from tilewright.ir.parsing import parse
from tilewright.ir.printing import to_text
from tilewright.transforms.pipeline import parse_pipeline

from support.oracles import mlir_opt, run

SEPARATOR = "\n// -----\n"


def read(text):
    return parse(text, "test.mlir", allow_unregistered=True)


def _transform(text, passes):
    module, reasons = read(text), []
    pipeline = parse_pipeline(f"builtin.module({','.join(passes)})")
    pipeline.run(module, lambda op, reason: reasons.append(reason))
    return to_text(module), reasons


def run_passes(text, *passes):
    """Our output. A pass is spelt as in a pipeline: "cse", "func.func(a{option=1})"."""
    return _transform(text, passes)[0]


def remarks(text, *passes):
    """The reason for each refusal."""
    return _transform(text, passes)[1]


def upstream(texts, *flags):
    """What mlir-opt prints for each text, from one call."""
    flags = "-allow-unregistered-dialect", "-split-input-file", *flags
    return [chunk.strip() for chunk in mlir_opt(SEPARATOR.join(texts), *flags).split("// -----")]


def assert_round_trips(*texts):
    """We read each text, and each form that mlir-opt prints of it, and lose nothing."""
    custom = upstream(texts)
    generic, located = (upstream(texts, f"-mlir-print-{f}") for f in ("op-generic", "debuginfo"))
    ours, wanted = [], []
    for text, want, *forms in zip(texts, custom, generic, located, strict=True):
        module = read(text)
        printed = [to_text(module), to_text(module, generic=True), to_text(module, locations=True)]
        printed += [to_text(read(form)) for form in (*forms, printed[0])]
        ours += printed
        wanted += [want] * len(printed)
    for got, want in zip(upstream(ours), wanted, strict=True):
        assert got == want


def file_check(expectations, text, *, reprint=True):
    """`text` meets the CHECK lines, after mlir-opt has verified and reprinted it."""
    with tempfile.NamedTemporaryFile("w", suffix=".mlir") as file:
        file.write(expectations)
        file.flush()
        run("FileCheck-22", file.name, stdin=upstream([text])[0] if reprint else text)


def expect_rejected(text, message, *passes):
    """Reading the text, or else the passes, raise a located error that holds `message`."""
    with pytest.raises(LocatedError) as caught:
        run_passes(text, *passes)
    assert re.match(r"test\.mlir:\d+:\d+: error: ", str(caught.value))
    assert message in caught.value.diagnostic.message
    return caught.value
