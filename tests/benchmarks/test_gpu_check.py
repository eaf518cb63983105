"""`make gpu-check` outlives a kernel that hangs or faults."""

import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

import tilewright as tw

import gpu_check
from support.oracles import ROOT


def test_each_outcome_of_a_check_is_told_apart(monkeypatch, tmp_path):
    bodies = {
        "right": "pass",
        "wrong": "1 / 0",
        "absent": "pytest.skip()",
        "hangs": "time.sleep(99)",
    }
    lines = (f"def test_{name}(): {body}" for name, body in bodies.items())
    (tests := tmp_path / "test_kernels.py").write_text("\n".join(["import pytest, time", *lines]))
    monkeypatch.setattr(gpu_check, "TESTS", tests)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    assert gpu_check.run_test("test_hangs", 1).startswith("no answer in 1 s")
    assert gpu_check.run_test("test_right", 90) == "passed"
    assert gpu_check.run_test("test_absent", 90) == "skipped"
    assert "ZeroDivisionError" in gpu_check.run_test("test_wrong", 90)


def test_a_worker_is_replaced_after_a_hang_or_a_fault():
    worker = gpu_check.Worker()
    processes = [worker.call(90, os.getpid)]
    for seconds, call, message in (0.2, (time.sleep, 99), "no answer"), (90, (int, "x"), "Value"):
        with pytest.raises(tw.Error, match=message):
            worker.call(seconds, *call)
        processes.append(worker.call(90, os.getpid))
    worker.pool.terminate()
    assert len(set(processes)) == 3


@pytest.fixture
def run_rows(monkeypatch, tmp_path):
    """Runs the command on one thread, where each step takes a second of a made-up clock."""

    def run(outcomes, *arguments):
        started, path = [], tmp_path / "rows.json"

        def run_test(name, seconds, under):
            started.append(name)
            return outcomes.get(name, "passed")

        def call(seconds, function, *job):
            started.append(f"times[{'-'.join(job[0])}]")
            raise tw.Error("no GPU")

        worker = SimpleNamespace(call=call, pool=SimpleNamespace(terminate=lambda: None))
        stand_ins = {
            "current_device": lambda: SimpleNamespace(name="H100"),
            "kernels": lambda device: [("new", "a", "x"), ("new", "b", "x"), ("old", "a", "x")],
            "run_test": run_test,
            "Worker": lambda: worker,
            "time": SimpleNamespace(monotonic=lambda: len(started)),
            "os": SimpleNamespace(cpu_count=lambda: 1, environ={}),
            "SANITIZER": ("no-such-sanitizer",),
        }
        for name, value in stand_ins.items():
            monkeypatch.setattr(gpu_check, name, value)
        monkeypatch.setattr(sys, "argv", ["", f"--json={path}", "--shape=1x8x8", *arguments])
        assert gpu_check.main() == 1
        return started, json.loads(path.read_text())["rows"]

    return run


def test_a_row_that_hangs_is_tried_no_further(run_rows):
    started, rows = run_rows({"test_float64[new-a-x]": "no answer in 60 s, after: (3, 35, 528)"})
    assert [name for name in started if "new-a" in name] == ["test_float64[new-a-x]"]
    assert rows["new-a-x"]["groups"].startswith("not run")
    assert rows["new-b-x"]["groups"] == rows["old-a-x"]["groups"] == "passed"


def test_the_newest_target_is_timed_first_and_nothing_starts_too_late(run_rows):
    started, rows = run_rows({}, "--stop-after=11")
    assert started[-3:] == ["times[new-a-x]", "times[new-b-x]", "test_float64[old-a-x]"]
    late = rows["old-a-x"]
    assert late["epilogues"] == late["times"][0]["failure"] == "not run: out of time"


@pytest.fixture
def bare_machine(monkeypatch, tmp_path):
    """It has no GPU, and none of the compiled packages that `make wheels` cannot carry."""
    for name in "z3", "safetensors", "hypothesis":
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    for name, value in (gpu_check.ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": ""}).items():
        monkeypatch.setenv(name, value)


def test_without_a_gpu_it_says_so(bare_machine, tmp_path):
    command = [sys.executable, ROOT / "benchmarks/gpu_check.py", "--json", tmp_path / "rows.json"]
    result = subprocess.run(command, text=True, capture_output=True)
    assert result.returncode == 1
    assert result.stderr.startswith("error: ") and "NVIDIA" in result.stderr
    assert "emulate" not in result.stderr  # it has no such option


def test_the_checks_start_on_a_bare_machine(bare_machine):
    assert gpu_check.run_test("test_groups[sm_90a-int4_g32-bf16]", 90) == "skipped"
