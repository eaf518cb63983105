"""`make gpu-check` outlives a kernel that hangs or faults."""

import os
import subprocess
import sys
import time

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


def test_without_a_gpu_it_says_so(tmp_path):
    command = [sys.executable, ROOT / "benchmarks/gpu_check.py", "--json", tmp_path / "rows.json"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, env=environment, text=True, capture_output=True)
    assert result.returncode == 1
    assert result.stderr.startswith("error: ") and "NVIDIA" in result.stderr
