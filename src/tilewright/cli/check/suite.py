"""Checking lit files in place, in parallel."""

import signal
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from tilewright.api.whole_models import progress_bar
from tilewright.checker.trials import Plan
from tilewright.checker.verdicts import Finding
from tilewright.cli.check.cases import Case, chunks_of, tool_case
from tilewright.cli.check.report import Result
from tilewright.cli.check.run_lines import (
    Run,
    Unusable,
    listed_passes,
    require_safe_script,
    runs_of,
)
from tilewright.cli.check.tool import Tool, ToolFailure
from tilewright.cli.sources import read_source
from tilewright.errors import Error
from tilewright.ir.diagnostics import Source


@dataclass(frozen=True)
class _Job:
    chunk: Source
    run: Run


def check_suite(
    tool: Tool, paths: Sequence[str], plan: Plan, workers: int, *, saves: bool
) -> Generator[Result, None, None]:
    """In the order of the files, however many workers there are."""
    passes = _passes_of(tool)
    work = [each for file in _files(paths) for each in _work_in(file, passes)]
    jobs = [each for each in work if isinstance(each, _Job)]
    with _mapping(min(workers, len(jobs))) as mapped, progress_bar() as bar:
        results = mapped(partial(_check, tool, plan, saves), jobs)
        for each in bar.track(work, description="checking"):
            result = next(results) if isinstance(each, _Job) else Result.of(each)
            bar.live.stop()  # or it would be drawn over what the caller prints
            yield result
            bar.start()


def _passes_of(tool: Tool) -> set[str]:
    try:
        passes = listed_passes(tool.with_flags(["--help"]).run(Source("<help>", "")).text)
    except ToolFailure as failure:
        raise Error(f"cannot ask {tool.command[0]} for its passes: {failure}") from None
    if not passes:
        raise Error(f"`{tool.command[0]} --help` lists no passes, so RUN lines cannot name any")
    return passes


def _files(paths: Sequence[str]) -> Iterator[str]:
    for path in paths:
        if not Path(path).is_dir():
            yield path
        elif found := sorted(each for each in Path(path).rglob("*.mlir") if each.is_file()):
            yield from map(str, found)
        else:
            raise Error(f"{path} holds no .mlir file")


def _work_in(file: str, passes: set[str]) -> Iterator[_Job | Case]:
    try:
        source = read_source(file)
    except Error as error:
        yield Case(Source(file, ""), problem="invalid", reason=str(error))
        return
    for run in runs_of(source, passes):
        if isinstance(run, Unusable):
            yield Case(source, problem="skipped", reason=str(run))
        else:
            yield from (_Job(chunk, run) for chunk in chunks_of(source, run.marker))


@contextmanager
def _mapping(workers: int) -> Iterator[Any]:
    """A `map` that uses this many processes."""
    if workers < 2:
        yield map
        return
    end_quietly = signal.SIGINT, signal.SIG_DFL
    pool = ProcessPoolExecutor(workers, get_context("spawn"), signal.signal, end_quietly)
    try:
        yield pool.map
    except BrokenProcessPool:
        raise Error("a worker was killed, perhaps for its memory: try fewer --jobs") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _check(tool: Tool, plan: Plan, saves: bool, job: _Job) -> Result:
    try:
        require_safe_script(job.chunk.text)
        case = tool_case([tool.with_flags(flags) for flags in job.run.stages], job.chunk, plan)
    except Unusable as unusable:
        case = Case(job.chunk, problem="skipped", reason=str(unusable))
    except Error:
        raise
    except Exception as error:  # one chunk must not cost the results of all that follow
        reason = f"Tilewright has a bug that shows on this chunk: {error!r}"
        case = Case(job.chunk, findings=[Finding(None, "undecided", reason)])
    if case.problem == "invalid" or (case.problem == "failed" and case.after is not None):
        case = _unreadable(case, tool.with_flags(job.run.stages[0]))
    return Result.of(replace(case, passes=str(job.run)), saves=saves)


def _unreadable(case: Case, tool: Tool) -> Case:
    """The tool's own tests go beyond what we read, and its test passes print more than IR."""
    if case.after is None:
        try:
            tool.run(case.before)
        except ToolFailure:
            return case
    what = "this chunk" if case.after is None else "the tool's output"
    error = case.reason.removeprefix("the tool's output is invalid IR\n").partition("\n")[0]
    return Case(case.before, findings=[Finding(None, "undecided", f"cannot read {what}\n{error}")])
