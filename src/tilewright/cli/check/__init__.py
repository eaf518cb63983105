"""`tilewright check`."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from tilewright.api.check import checked_plan
from tilewright.checker.trials import Plan
from tilewright.cli.check import cases, report
from tilewright.cli.check.reducing import reduced
from tilewright.cli.check.suite import check_suite
from tilewright.cli.check.tool import Tool
from tilewright.errors import Error
from tilewright.runtime.threads import usable_cpus

_DRIVER = "mlir-opt-22"


def check(
    files: Annotated[
        list[str] | None,
        Argument(metavar="BEFORE AFTER", help="Or files for --tool, or folders for --run-lines."),
    ] = None,
    tool: Annotated[
        str | None,
        Option(metavar="COMMAND", help="Check what this makes of each file on its standard input."),
    ] = None,
    run_lines: Annotated[
        bool, Option("--run-lines", help="Give the tool the passes of each file's RUN lines.")
    ] = False,
    jobs: Annotated[
        int | None, Option(min=1, metavar="N", help="For --run-lines. One for each CPU.")
    ] = None,
    reduce: Annotated[
        bool, Option("--reduce", help="Shrink a program that the tool gets wrong, into -o.")
    ] = False,
    output: Annotated[Path | None, Option("-o", metavar="FILE", help="For --reduce.")] = None,
    strict: Annotated[bool, Option("--strict", help="Fail on any unequal results.")] = False,
    seed: Annotated[int, Option(min=0, metavar="N", help="Chooses the inputs.")] = 0,
    trials: Annotated[
        int | None, Option(min=1, metavar="N", help="For each function. Usually 64 unless given.")
    ] = None,
    alias: Annotated[bool, Option("--alias", help="Let memref arguments overlap.")] = False,
    save: Annotated[Path | None, Option(metavar="F", help="Write a difference here.")] = None,
    replay: Annotated[Path | None, Option(metavar="F", help="Run a saved input again.")] = None,
    as_json: Annotated[bool, Option("--json", help="Report as JSON.")] = False,
    timeout: Annotated[
        int, Option(min=1, max=86_400, metavar="SECONDS", help="For each run of the tool.")
    ] = 60,
    max_steps: Annotated[
        int | None, Option(min=1, metavar="N", help="Stop one run after this much work.")
    ] = None,
    max_memory: Annotated[
        int | None, Option(min=1, metavar="BYTES", help="Stop one run at this much memory.")
    ] = None,
) -> None:
    """Test whether two programs mean the same, on generated inputs."""
    limits = max_steps or Plan.max_steps, max_memory or Plan.max_memory
    plan, files = checked_plan(seed, trials, alias, *limits), files or []
    if reduce + run_lines + (replay is not None) > 1:
        raise Error("give only one of --reduce, --run-lines and --replay")
    if (output is not None and not reduce) or (jobs is not None and not run_lines):
        raise Error("-o goes with --reduce, and --jobs with --run-lines")
    saves = save is not None
    finish = partial(report.report, strict=strict, as_json=as_json, save=save)
    if run_lines:
        if not files:
            raise Error("--run-lines needs some files or folders")
        driver = Tool.parse(_DRIVER if tool is None else tool, timeout)
        results = check_suite(driver, files, plan, jobs or usable_cpus(), saves=saves)
        with closing(results):  # which stops its workers
            raise Exit(finish(results))
    if reduce:
        if tool is None or output is None or len(files) != 1:
            raise Error("--reduce needs one file, --tool and -o")
        found = reduced(Tool.parse(tool, timeout), files[0], plan, output)
    elif replay is not None:
        if tool is not None or len(files) not in (0, 2):
            raise Error("--replay goes alone, or with the two files BEFORE and AFTER")
        found = cases.replayed(replay, files, plan)
    elif tool is not None and files:
        found = cases.through_tool(Tool.parse(tool, timeout), files, plan)
    elif len(files) == 2:
        found = cases.of_pair(files, plan)
    else:
        raise Error("give the two files BEFORE and AFTER, or some files and --tool")
    raise Exit(finish(report.Result.of(case, saves=saves) for case in found))
