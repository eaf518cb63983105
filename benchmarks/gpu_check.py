"""Check and time every kernel that this machine's NVIDIA GPU can run.

Each row is checked and timed in processes that can be killed, so a kernel that hangs or faults
costs only its own row. The checks are those of tests/targets/nvidia/test_hardware.py.
The newest target is checked and timed first, in case the time runs out.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import cache
from itertools import groupby
from pathlib import Path
from queue import SimpleQueue
from threading import Lock
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.cli.bench.gpu_timing import Gpu
from tilewright.cli.bench.nvidia import SHAPES, Row, Trial, report
from tilewright.cli.options import Shape, parse_shape
from tilewright.runtime.cuda.driver import OR_EMULATE, Device, current_device
from tilewright.targets.catalog import find_target, targets_for

from peers.gpu import gpu_peers

ROOT = Path(__file__).parents[1]
TESTS = ROOT / "tests/targets/nvidia/test_hardware.py"
# conftest.py needs hypothesis, and would have each process compile its kernels again.
PYTEST = "pytest", "-qs", "--tb=short", "--noconftest", f"-c{ROOT}/pyproject.toml", "-psupport"
ENVIRONMENT = dict.fromkeys(
    ["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "PYTEST_DISABLE_PLUGIN_AUTOLOAD"], "1"
)
# cuda-bindings asks the driver for functions that it may lack, which would count as errors.
SANITIZER = "compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"
ROUNDS = 15
REQUIRED = "float64", "epilogues", "groups", "tests"  # the checks that no row may skip
HUNG, TOO_LATE = "no answer in", "not run: out of time"

Kernel = tuple[str, str, str]  # the target, weights and activations


class Step(NamedTuple):
    row: str
    check: str
    test: str
    under: tuple[str, ...] = ()  # a command that runs it


def kernels(device: Device) -> list[Kernel]:
    """Those of the newest target first."""
    return [
        (target.name, weights, activations)
        for target in targets_for(device)
        for weights, choices in target.operands.items()
        for activations in choices
    ]


def run_test(name: str, seconds: float, under: tuple[str, ...] = ()) -> str:
    """ "passed", "skipped", or else the cause."""
    command = [*under, sys.executable, "-m", *PYTEST, f"{TESTS}::{name}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, **pipes, text=True, start_new_session=True) as process:
        try:
            output = process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # the sanitizer's child too
            return f"{HUNG} {seconds:g} s, after: {process.communicate()[0][-200:]}"
    if under and "Device not supported" in output:
        return "skipped"
    if process.returncode:
        return output[-1500:]
    return "passed" if " passed" in output else "skipped"


class Worker:
    """A process that holds one trial at a time, and is replaced after any failure."""

    trial: Trial  # in that process

    def __init__(self) -> None:
        self.pool = multiprocessing.get_context("spawn").Pool(1)

    def call(self, seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self.pool.apply_async(function, arguments).get(seconds)
        except Exception as error:
            self.pool.terminate()
            self.__init__()
            is_late = isinstance(error, multiprocessing.TimeoutError)
            raise tw.Error(f"{HUNG} {seconds:g} s" if is_late else repr(error)) from None


gpu = cache(Gpu)


def prepare(kernel: Kernel, shape: Shape) -> None:
    Worker.trial = Trial(find_target(kernel[0]), *kernel[1:], shape)
    gpu()


def measure() -> None:
    Worker.trial.time(gpu(), ROUNDS, gpu_peers)
    gpu().torch.cuda.empty_cache()


def finish() -> Row:
    return Worker.trial.checked()


class Run:
    """What has been found. It is saved after each step, so a run that is cut off leaves it."""

    def __init__(self, device: str, json: Path, timeout: float, stop_after: float) -> None:
        self.device, self.json, self.timeout, self.stop_after = device, json, timeout, stop_after
        self.start, self.workers = time.monotonic(), min(os.cpu_count() or 1, 16)
        self.rows: dict[str, dict[str, Any]] = {}
        self.failures: list[str] = []
        self._hung: set[str] = set()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.start

    def check(self, steps: Sequence[Step]) -> None:
        with ThreadPoolExecutor(self.workers) as threads:
            for step, outcome in zip(steps, threads.map(self._outcome, steps), strict=True):
                self.rows.setdefault(step.row, {})[step.check] = outcome
                is_fine = outcome == "passed" or (
                    outcome == "skipped" and step.check not in REQUIRED
                )
                self._save(None if is_fine else f"{step.row}, {step.check}: {outcome}")

    def _outcome(self, step: Step) -> str:
        if step.row in self._hung:  # it would hold a worker, and a share of the GPU, once more
            return "not run: an earlier step gave no answer"
        if self.seconds > self.stop_after:
            return TOO_LATE
        outcome = run_test(step.test, self.timeout, step.under)
        if outcome.startswith(HUNG):
            self._hung.add(step.row)
        return outcome

    def time(self, jobs: Sequence[tuple[Kernel, Shape]]) -> list[Row]:
        rows = []
        for (kernel, shape), row in zip(jobs, self._timed(jobs), strict=True):
            name = "-".join(kernel)
            times = self.rows[name].setdefault("times", [])
            if isinstance(row, str):
                times.append({"shape": shape, "failure": row})
                self._save(f"{name}, {shape}: {row}")
            else:
                times.append(asdict(row))
                rows.append(row)
                self._save(None if row.accuracy.matches else f"{name}, {shape}: {row.accuracy}")
        return rows

    def _timed(self, jobs: Sequence[tuple[Kernel, Shape]]) -> Iterator[Row | str]:
        """Operands are made and results checked side by side, but one row has the GPU at a time."""
        idle, alone = SimpleQueue[Worker](), Lock()
        for _ in range(min(self.workers, len(jobs))):
            idle.put(Worker())

        def time_row(job: tuple[Kernel, Shape]) -> Row | str:
            worker = idle.get()

            def call(function: Callable[..., Any], *arguments: Any) -> Any:
                if self.seconds > self.stop_after:
                    raise tw.Error(TOO_LATE)
                return worker.call(self.timeout, function, *arguments)

            try:
                call(prepare, *job)
                with alone:
                    call(measure)
                return call(finish)
            except tw.Error as error:
                return str(error)
            finally:
                idle.put(worker)

        with ThreadPoolExecutor(self.workers) as threads:
            yield from threads.map(time_row, jobs)
        while not idle.empty():
            idle.get().pool.terminate()

    def _save(self, failure: str | None) -> None:
        if failure is not None:
            self.failures.append(failure)
            print(failure, flush=True)
        record = {"device": self.device, "seconds": round(self.seconds), "failures": self.failures}
        self.json.write_text(json.dumps(record | {"rows": self.rows}, indent=1) + "\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="rows that start so, as sm_90a-mxfp4 or sm_80")
    parser.add_argument("--shape", action="append", type=parse_shape, metavar="MxNxK")
    parser.add_argument("--timeout", type=float, default=60, help="seconds, for each step of a row")
    parser.add_argument("--stop-after", type=float, default=400, help="seconds, to start steps in")
    parser.add_argument("--json", type=Path, required=True)
    options, device = parser.parse_args(), current_device()
    chosen = [k for k in kernels(device) if "-".join(k).startswith((*options.only,) or "")]
    if not chosen:
        raise tw.Error(f"the {device.name} runs no such kernel")
    options.json.parent.mkdir(parents=True, exist_ok=True)
    os.environ |= ENVIRONMENT  # for the children
    run = Run(device.name, options.json, options.timeout, options.stop_after)

    checks = {name: (name, ()) for name in ("float64", "epilogues", "groups", "emulation")}
    if shutil.which(SANITIZER[0]):
        checks["sanitizer"] = "float64", SANITIZER
    once = [Step("torch", "tests", "TestTorch")]
    for target, group in groupby(chosen, key=lambda kernel: kernel[0]):
        named = {"-".join(kernel): kernel for kernel in group}
        steps = [
            Step(name, check, f"test_{test}[{name}]", under)
            for check, (test, under) in checks.items()
            for name in named
        ]
        run.check(once + steps)
        once = []
        print(f"\n{target} on the {device.name}: checked after {run.seconds:.0f} s")
        for check in checks:
            outcomes = [run.rows[name][check] for name in named]
            counts = (f"{outcomes.count(each)} {each}" for each in ("passed", "skipped"))
            print(f"  {check}: {', '.join(counts)}, of {len(named)}", flush=True)
        right = [kernel for name, kernel in named.items() if run.rows[name]["float64"] == "passed"]
        if rows := run.time([(k, shape) for shape in options.shape or SHAPES for k in right]):
            report(rows)
    print(f"\n{len(chosen)} kernels, {len(run.failures)} failures, {run.seconds:.0f} s")
    return 1 if run.failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except tw.Error as error:
        sys.exit(f"error: {error}".removesuffix(OR_EMULATE))
