"""Measure every speed goal of the host beside other libraries. README.md gives the method."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from math import isfinite
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from tilewright.api.arguments import require_positive
from tilewright.cli.output import Status, say, write_output
from tilewright.cli.tables import say_table, spelt
from tilewright.errors import Error
from tilewright.targets.cpu.host import host
from tilewright.version import __version__

from peers import table
from peers.chart import chart
from peers.contender import Data, Unavailable
from peers.cpu import versions
from peers.figures import Figure, figures
from peers.table import Row, Table, Timing, goals

_JSON_VERSION = 1
_HUGE_PAGES = "glibc.malloc.hugetlb=1"
_VERDICTS = {True: "met", False: "SHORT", None: "no peer"}


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    words = "the rows named so, as 'table mxfp4/ 8x'; may be repeated"
    parser.add_argument("--only", action="append", default=[], metavar="WORDS", help=words)
    parser.add_argument("--rounds", type=int, default=15, metavar="N", help="keep the best of N")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the ratios")
    options = parser.parse_args(arguments)
    try:
        require_positive(rounds=options.rounds)
        for path in options.json, options.chart:  # now, and not after minutes of measuring
            if path is not None and (path.is_dir() or not path.parent.is_dir()):
                raise Error(f"cannot write {path}: it is not a file in an existing folder")
        is_right = compare(options.only, options.rounds, options.json, options.chart)
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return Status.BAD_INPUT
    return 0 if is_right else Status.DIFFERS


def compare(
    only: Sequence[str], rounds: int, json_path: Path | None, chart_path: Path | None
) -> bool:
    """Whether every result was right."""
    data = cache(Data)
    wanted = [goal for goal in goals() if _is_chosen(goal.name, only)]
    every_figure = figures(data(table.SIZE, table.SIZE), rounds)
    others = {name: measure for name, measure in every_figure if _is_chosen(name, only)}
    if not wanted and not others:
        raise Error(f"no row is named like {' or '.join(map(repr, only))}: try 'table mxfp4/ 8x'")

    say(f"{host().description}; one thread; best of {rounds} interleaved rounds")
    if wanted and sys.platform == "linux" and _HUGE_PAGES not in _tunables():
        say(f"Our weights may get huge pages and the peers' not: set GLIBC_TUNABLES={_HUGE_PAGES}")
    results, measured = Table(rounds, with_context=not only), {}
    with threadpool_limits(1):
        for shape in dict.fromkeys(goal.shape for goal in wanted):
            # Only the usual weights are needed again, and the others are large.
            weights = (data if shape[1] == table.SIZE else Data)(*shape[1:])
            results.measure([goal for goal in wanted if goal.shape == shape], weights)
            _say_shape(results, shape)
        for name, measure in others.items():
            try:
                measured[name] = measure()
            except Unavailable as why:
                results.unavailable[name] = str(why)
    _say_figures(measured)
    say(*(f"not run: {name}: {why}" for name, why in results.unavailable.items()))

    rows = sorted(results.rows, key=lambda row: wanted.index(row.goal))
    if json_path is not None:
        write_output(json_path, _as_json(rows, results, measured, rounds))
    if chart_path is not None:
        write_output(chart_path, chart(rows, host().description))
    timings = [*(row.ours for row in rows), *results.peers]
    return all(each.is_right for each in timings) and all(f.is_right for f in measured.values())


def _tunables() -> str:
    return os.environ.get("GLIBC_TUNABLES", "")


def _is_chosen(name: str, only: Sequence[str]) -> bool:
    """Whether each word of some filter starts a word of the name."""
    return not only or any(all(f" {word}" in f" {name}" for word in text.split()) for text in only)


def _say_shape(results: Table, shape: tuple[int, int, int]) -> None:
    def cells(timing: Timing) -> list[str]:
        return [
            f"{1e3 * timing.seconds:.3f}",
            f"{timing.error:.1e}" if timing.is_right else "WRONG",
        ]

    rows = [row for row in results.rows if row.goal.shape == shape]
    lines = [[peer.name, *cells(peer)] for peer in results.peers if peer.shape == shape]
    lines += [
        [
            f"{row.goal.weights}/{row.goal.activations}",
            *cells(row.ours),
            f"{row.share_of_peak:.0%} of {row.peak_flops / 1e9:.0f}",
            f"{row.share_of_bandwidth:.0%} of {row.bytes_per_second / 1e9:.0f}",
            "" if row.ratio is None else f"{row.ratio:.2f}",
            f"{row.goal.at_least}",
            _VERDICTS[row.is_met],
            "" if row.peer is None else row.peer.name,
        ]
        for row in rows
    ]
    numbers = ["ms", "error", "f32 GFLOP/s", "read GB/s", "ratio", "goal"]
    say_table([spelt(shape), *numbers, "", "peer"], lines, numbers)


def _say_figures(measured: dict[str, Figure]) -> None:
    lines = [
        [
            name,
            f"{figure.value:.2f} {figure.unit}",
            f"≥ {figure.at_least}" if figure.at_most is None else f"≤ {figure.at_most}",
            _VERDICTS[figure.is_met] if figure.is_right else "WRONG",
            figure.note,
        ]
        for name, figure in measured.items()
    ]
    if lines:
        say_table(["figure", "value", "goal", "", ""], lines, ["value", "goal"])


def _as_json(rows: list[Row], results: Table, measured: dict[str, Figure], rounds: int) -> str:
    def record(result: Any, **more: object) -> dict[str, object]:
        return more | asdict(result, dict_factory=_without_nan)

    document = {
        "version": _JSON_VERSION,
        "machine": host().description,
        "libraries": {"tilewright": __version__, **versions()},
        "glibc_tunables": _tunables(),
        "rounds": rounds,
        "rows": [record(row, ratio=row.ratio, is_met=row.is_met) for row in rows],
        "peers": [record(peer) for peer in results.peers],
        "figures": {name: record(each, is_met=each.is_met) for name, each in measured.items()},
        "not_run": results.unavailable,
    }
    return json.dumps(document, indent=1) + "\n"


def _without_nan(fields: list[tuple[str, object]]) -> dict[str, object]:
    """JSON has none, and the error of a wrong result may be one."""
    return {name: None if isinstance(v, float) and not isfinite(v) else v for name, v in fields}


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
