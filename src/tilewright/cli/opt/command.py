"""From the command line to the output and the exit status."""

import sys
from collections.abc import Sequence
from pathlib import Path

from xdsl.ir import Operation

from tilewright.cli.opt.expectations import mismatches
from tilewright.cli.opt.flags import Flags, help_text, parse_flags
from tilewright.cli.output import ClosedPipe, write_output
from tilewright.cli.sources import SPLIT_MARKER, read_source, split
from tilewright.cli.streams import checked_streams
from tilewright.errors import Error
from tilewright.ir.diagnostics import Diagnostic, LocatedError, Source, position_of
from tilewright.ir.limits import room_for_ir
from tilewright.ir.parsing import parse
from tilewright.ir.printing import to_text
from tilewright.transforms.pipeline import Pipeline
from tilewright.transforms.rewrite import Pass
from tilewright.version import __version__

_INTERRUPTED = 130


@checked_streams()
def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 1 on any error."""
    try:
        return 0 if _run(parse_flags(sys.argv[1:] if arguments is None else arguments)) else 1
    except LocatedError as error:
        _report(error.diagnostic)
    except Error as error:
        _report(f"tilewright-opt: error: {error}")
    except MemoryError:
        _report("tilewright-opt: error: out of memory")
    except ClosedPipe:
        pass
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:
        _report(f"tilewright-opt: error: this is a bug in tilewright-opt: {error!r}")
    return 1


def _report(message: object) -> None:
    print(message, file=sys.stderr)


def _run(flags: Flags) -> bool:
    if flags.help or flags.version:
        write_output(None, help_text() if flags.help else f"tilewright-opt {__version__}\n")
        return True
    pipeline, source = flags.pipeline(), read_source(flags.file)
    # The name goes into locations, which must be UTF-8.
    source = Source(source.name.encode(errors="backslashreplace").decode(), source.text)
    outputs, succeeded = [], True
    for chunk in split(source, flags.split_input_file) if flags.split_input_file else [source]:
        output, said = _process(chunk, pipeline, flags)
        if flags.verify_diagnostics:
            said = mismatches(chunk, said, strict=flags.verify_diagnostics == "all")
        for diagnostic in said:
            _report(diagnostic)
            succeeded &= diagnostic.severity != "error"
        outputs.append(output)
    if succeeded or flags.o == "-":
        write_output(Path(flags.o), f"{SPLIT_MARKER}\n".join(outputs))
    return succeeded


@room_for_ir()
def _process(chunk: Source, pipeline: Pipeline, flags: Flags) -> tuple[str, list[Diagnostic]]:
    """The chunk's output, which is empty after an error, and all that there is to say about it."""
    said: list[Diagnostic] = []

    def text_of(op: Operation) -> str:
        generic, locations = flags.mlir_print_op_generic, flags.mlir_print_debuginfo
        return to_text(op, generic=generic, locations=locations)

    def remark(op: Operation, reason: str) -> None:
        if flags.remarks:
            said.append(Diagnostic("remark", reason, position_of(op)))

    def after_each(step: Pass, op: Operation) -> None:
        if flags.mlir_print_ir_after_all:
            _report(f"// -----// IR Dump After {step.name} //----- //\n{text_of(op)}")
        if checker is not None:
            checker.check(step.name, op)

    try:
        module = parse(
            chunk.text,
            chunk.name,
            allow_unregistered=flags.allow_unregistered_dialect,
            first_line=chunk.first_line,
        )
        checker = None
        if flags.check_each:
            from tilewright.cli.opt.checking import PassChecker  # loads the interpreter

            checker = PassChecker(module)
        pipeline.run(module, remark, after_each=after_each, verify_each=flags.verify_each)
        return text_of(module) + "\n", said
    except LocatedError as error:
        return "", [*said, error.diagnostic]
