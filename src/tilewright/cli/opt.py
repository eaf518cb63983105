"""The `tilewright-opt` command."""

import sys
from pathlib import Path

from tilewright.dialects.diagnostics import Diagnostic, LocatedError, position_of
from tilewright.dialects.parsing import parse
from tilewright.dialects.printing import to_text
from tilewright.errors import Error
from tilewright.transforms.catalog import PASSES, create_pass
from tilewright.transforms.pipeline import Pipeline, parse_pipeline


def main() -> None:
    files = [argument for argument in sys.argv[1:] if not argument.startswith("-")]
    flags = [each.lstrip("-").partition("=")[::2] for each in sys.argv[1:] if each.startswith("-")]
    given = dict(flags)
    try:
        pipeline = Pipeline(tuple(create_pass(*flag) for flag in flags if flag[0] in PASSES))
        if "pass-pipeline" in given:
            pipeline = parse_pipeline(given["pass-pipeline"])
        text = Path(files[0]).read_text() if files else sys.stdin.read()
        name = files[0] if files else "<stdin>"
        module = parse(text, name, allow_unregistered="allow-unregistered-dialect" in given)
        remarks: list[Diagnostic] = []
        pipeline.run(module, lambda op, s: remarks.append(Diagnostic("remark", s, position_of(op))))
        if "remarks" in given:
            print(*remarks, sep="\n", file=sys.stderr)
        print(to_text(module, generic="mlir-print-op-generic" in given))
    except Error as error:
        sys.exit(str(error.diagnostic) if isinstance(error, LocatedError) else f"error: {error}")
