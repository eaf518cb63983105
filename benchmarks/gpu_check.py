"""Check and time every kernel that this machine's NVIDIA GPU can run.

Each row is checked and timed in processes that can be killed, so a kernel that hangs or faults
costs only its own row. The checks are those of tests/targets/nvidia/test_hardware.py.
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
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from queue import SimpleQueue
from threading import Lock
from typing import Any

import tilewright as tw
from tilewright.cli.bench.gpu_timing import Gpu
from tilewright.cli.bench.nvidia import SHAPES, Row, Trial, report
from tilewright.cli.options import Shape, parse_shape
from tilewright.runtime.cuda.driver import Device, current_device
from tilewright.targets.catalog import find_target, targets_for

from peers.gpu import gpu_peers

TESTS = Path(__file__).parents[1] / "tests/targets/nvidia/test_hardware.py"
# cuda-bindings asks the driver for functions that it may lack, which would count as errors.
SANITIZER = "compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"
ROUNDS = 15
REQUIRED = "float64", "epilogues", "groups"  # the checks that no row may skip

Kernel = tuple[str, str, str]  # the target, weights and activations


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
    command = [*under, sys.executable, "-m", "pytest", "-qs", "--tb=short", f"{TESTS}::{name}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, **pipes, text=True, start_new_session=True) as process:
        try:
            output = process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # the sanitizer's child too
            return f"no answer in {seconds:g} s, after: {process.communicate()[0][-200:]}"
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
            raise tw.Error(f"no answer in {seconds:g} s" if is_late else repr(error)) from None


gpu = cache(Gpu)


def prepare(kernel: Kernel, shape: Shape) -> None:
    Worker.trial = Trial(find_target(kernel[0]), *kernel[1:], shape)
    gpu()


def measure() -> None:
    Worker.trial.time(gpu(), ROUNDS, gpu_peers)
    gpu().torch.cuda.empty_cache()


def finish() -> Row:
    return Worker.trial.checked()


def time_rows(
    jobs: list[tuple[Kernel, Shape]], workers: int, seconds: float
) -> Iterator[Row | str]:
    """Operands are made and results checked side by side, but one row has the GPU at a time."""
    idle, alone = SimpleQueue[Worker](), Lock()
    for _ in range(workers):
        idle.put(Worker())

    def time_row(job: tuple[Kernel, Shape]) -> Row | str:
        worker = idle.get()
        try:
            worker.call(seconds, prepare, *job)
            with alone:
                worker.call(seconds, measure)
            return worker.call(seconds, finish)
        except tw.Error as error:
            return str(error)
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(workers) as threads:
        yield from threads.map(time_row, jobs)
    while not idle.empty():
        idle.get().pool.terminate()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="rows that start so, as sm_90a-mxfp4 or sm_80")
    parser.add_argument("--shape", action="append", type=parse_shape, metavar="MxNxK")
    parser.add_argument("--timeout", type=float, default=60, help="seconds, for each step of a row")
    parser.add_argument("--json", type=Path, required=True)
    options, start, device = parser.parse_args(), time.monotonic(), current_device()
    options.json.parent.mkdir(parents=True, exist_ok=True)
    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}  # for the children
    chosen = {"-".join(kernel): kernel for kernel in kernels(device)}
    chosen = {n: kernel for n, kernel in chosen.items() if n.startswith((*options.only,) or "")}
    if not chosen:
        raise tw.Error(f"the {device.name} runs no such kernel")

    test, workers = partial(run_test, seconds=options.timeout), min(os.cpu_count() or 1, 16)
    checks = {name: (f"test_{name}", ()) for name in (*REQUIRED, "emulation")}
    if shutil.which(SANITIZER[0]):
        checks["sanitizer"] = "test_float64", SANITIZER
    with ThreadPoolExecutor(workers) as threads:
        running = {"torch": {"tests": threads.submit(test, "TestTorch")}} | {
            name: {c: threads.submit(test, f"{t}[{name}]", under=u) for c, (t, u) in checks.items()}
            for name in chosen
        }
    results = {name: {c: each.result() for c, each in row.items()} for name, row in running.items()}
    failures = [
        f"{name}, {check}: {outcome}"
        for name, row in results.items()
        for check, outcome in row.items()
        if outcome != "passed" and (outcome != "skipped" or check in (*REQUIRED, "tests"))
    ]

    def save() -> int:
        """After each row, so that a run that is cut off leaves what it found."""
        seconds = round(time.monotonic() - start)
        record = {"device": device.name, "seconds": seconds, "failures": failures, "rows": results}
        options.json.write_text(json.dumps(record, indent=1) + "\n")
        return seconds

    print(*failures, f"{device.name}: checked after {save()} s", sep="\n")
    for check in checks:
        outcomes = [results[name][check] for name in chosen]
        counts = (f"{outcomes.count(each)} {each}" for each in ("passed", "skipped"))
        print(f"  {check}: {', '.join(counts)}, of {len(chosen)}", flush=True)

    right = [kernel for name, kernel in chosen.items() if results[name]["float64"] == "passed"]
    jobs = [(kernel, shape) for shape in options.shape or SHAPES for kernel in right]
    tables: dict[str, list[Row]] = {}
    for (kernel, shape), row in zip(jobs, time_rows(jobs, workers, options.timeout), strict=True):
        name = "-".join(kernel)
        if isinstance(row, Row):
            tables.setdefault(kernel[0], []).append(row)
        if not isinstance(row, Row) or not row.accuracy.matches:
            failures.append(f"{name}, {shape}: {getattr(row, 'accuracy', row)}")
            print(failures[-1], flush=True)
        timed = asdict(row) if isinstance(row, Row) else {"shape": shape, "failure": row}
        results[name].setdefault("times", []).append(timed)
        save()

    for target, rows in tables.items():
        print(f"\n{target}")
        report(rows)
    print(f"\n{len(chosen)} kernels, {len(failures)} failures, {save()} s")
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except tw.Error as error:
        sys.exit(f"error: {error}")
