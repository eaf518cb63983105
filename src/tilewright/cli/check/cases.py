"""What there is to check: a pair of files, the chunks of files under a tool, or a saved input."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Literal

from tilewright.checker.functions import symbols
from tilewright.checker.modules import check_modules, pair
from tilewright.checker.reading import check_sources, read, unknown_op
from tilewright.checker.saved import Saved
from tilewright.checker.trials import Plan, replay
from tilewright.checker.verdicts import Finding
from tilewright.cli.check.tool import Tool, ToolFailure
from tilewright.cli.sources import SPLIT_MARKER, read_source, split
from tilewright.errors import Error
from tilewright.ir.diagnostics import LocatedError, Source

_CODE = re.compile(r"^\s*(?!//)\S", re.MULTILINE)


@dataclass(frozen=True)
class Case:
    """A chunk with its findings, or with the problem that kept it from being checked."""

    before: Source
    after: Source | None = None
    findings: Sequence[Finding] = ()
    problem: Literal["failed", "invalid", "skipped"] | None = None
    reason: str = ""
    passes: str | None = None  # from a RUN line


def of_pair(files: Sequence[str], plan: Plan) -> Iterator[Case]:
    for before, after in _paired_chunks(files):
        try:
            yield Case(before, after, check_sources(before, after, plan))
        except LocatedError as error:
            yield Case(before, after, problem="invalid", reason=str(error))


def _paired_chunks(files: Sequence[str]) -> list[tuple[Source, Source]]:
    """Chunk by chunk if both files have as many, and otherwise whole."""
    if files[0] == files[1] == "-":
        raise Error("only one of BEFORE and AFTER can be standard input")
    before, after = map(read_source, files)
    first, second = list(split(before, SPLIT_MARKER)), list(split(after, SPLIT_MARKER))
    pairs = zip(first, second, strict=True) if len(first) == len(second) else []
    return [(a, b) for a, b in pairs if _CODE.search(a.text) or "func" in b.text] or [
        (before, after)
    ]


def through_tool(tool: Tool, files: Sequence[str], plan: Plan) -> Iterator[Case]:
    for file in files:
        try:
            source = read_source(file)
        except Error as error:
            yield Case(Source(file, ""), problem="invalid", reason=str(error))
            continue
        yield from (tool_case([tool], chunk, plan) for chunk in chunks_of(source, SPLIT_MARKER))


def chunks_of(source: Source, marker: str | None) -> list[Source]:
    """Those that hold more than comments, or else the whole."""
    chunks = split(source, marker) if marker else []
    return [chunk for chunk in chunks if _CODE.search(chunk.text)] or [source]


def tool_case(pipe: Sequence[Tool], chunk: Source, plan: Plan) -> Case:
    expects_error = "expected-error" in chunk.text
    skipped = Case(chunk, problem="skipped", reason="it expects an error")
    try:
        before = read(chunk)
    except LocatedError as error:
        if expects_error:
            return skipped
        if finding := unknown_op(error):
            return Case(chunk, findings=[finding])
        return Case(chunk, problem="invalid", reason=str(error))
    try:
        output = reduce(lambda source, tool: tool.run(source), pipe, chunk)
    except ToolFailure as failure:
        if expects_error and failure.is_refusal:
            return skipped
        return Case(chunk, problem="failed", reason=str(failure))
    if expects_error and not output.text.strip():  # as under -verify-diagnostics
        return skipped
    try:
        after = read(output)
    except LocatedError as error:
        if finding := unknown_op(error):
            return Case(chunk, output, [finding])
        reason = f"the tool's output is invalid IR\n{error}"
        return Case(chunk, output, problem="failed", reason=reason)
    return Case(chunk, output, check_modules(before, after, plan))


def replayed(path: Path, files: Sequence[str], plan: Plan) -> Iterator[Case]:
    """On the programs that were saved with the input, unless files are given."""
    try:
        saved = Saved.read(str(path), path.read_bytes())
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    chunks = _paired_chunks(files) if files else [(saved.before, saved.after)]
    # Several chunks may define the name. The one that was saved comes first.
    for before, after in sorted(chunks, key=lambda each: each[0].text != saved.before.text):
        if saved.function in (table := symbols(read(before))):
            found = pair(saved.function, table, symbols(read(after)))
            if not isinstance(found, Finding):
                inputs = saved.inputs(found, plan.max_memory)
                found = replay(saved.function, *found, plan, inputs)
            yield Case(before, after, [found])
            return
    raise Error(f"{path} was saved for {saved.function}, which {before.name} does not define")
