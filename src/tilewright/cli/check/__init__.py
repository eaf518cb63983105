"""`tilewright check`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from tilewright.api.check import checked_plan
from tilewright.checker.trials import Plan
from tilewright.cli.check import cases, report
from tilewright.cli.check.tool import Tool
from tilewright.errors import Error


def check(
    files: Annotated[
        list[str] | None,
        Argument(metavar="BEFORE AFTER", help="Or any number of files for --tool."),
    ] = None,
    tool: Annotated[
        str | None,
        Option(metavar="COMMAND", help="Check what this makes of each file on its standard input."),
    ] = None,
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
    if replay is not None:
        if tool is not None or len(files) not in (0, 2):
            raise Error("--replay goes alone, or with the two files BEFORE and AFTER")
        results = cases.replayed(replay, files, plan)
    elif tool is not None and files:
        results = cases.through_tool(Tool.parse(tool, timeout), files, plan)
    elif len(files) == 2:
        results = cases.of_pair(files, plan)
    else:
        raise Error("give the two files BEFORE and AFTER, or some files and --tool")
    raise Exit(report.report(results, strict=strict, as_json=as_json, save=save))
