"""Swapped layers on torch's threads, in a process of their own, where threads can be counted."""

import sys

import pytest

from tilewright.runtime.threads import usable_cpus

from support.oracles import run

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or usable_cpus() < 2, reason="needs /proc and two CPUs"
)

SCRIPT = """
import os, signal, torch, tilewright as tw
from concurrent.futures import ThreadPoolExecutor
from tilewright.torch import quantize_

signal.alarm(200)
torch.set_num_threads(3)  # more than the job may take
torch.set_grad_enabled(False)
quantize_(model := torch.nn.Sequential(torch.nn.Linear(1024, 2050, bias=False)), "mxfp4", "mxint8")
inputs = [torch.randn(m, 1024) for m in (1, 40)]
expected = [tw.linear(x, model[0].weights, activations="mxint8", threads=1) for x in inputs]

def is_right(_=None):
    pairs = zip(inputs, expected)
    return all(model(x).numpy().tobytes() == y.numpy().tobytes() for x, y in pairs)

torch.ones(1 << 20).sin()  # starts torch's threads
threads = len(os.listdir("/proc/self/task"))
assert is_right()
assert len(os.listdir("/proc/self/task")) == threads, "threads of our own were started"

with ThreadPoolExecutor(3) as callers:
    assert all(callers.map(is_right, range(30)))

if not (child := os.fork()):
    signal.alarm(60)
    os._exit(not is_right())
assert os.waitpid(child, 0)[1] == 0, "a forked child failed"

tw.linear(inputs[1], model[0].weights, activations="mxint8", threads=2)
assert len(tw.runtime.threads.pool._threads) == 1, "tw.linear keeps its own threads"
"""


def test_layers_use_torchs_threads_and_survive_other_callers_and_a_fork():
    run(sys.executable, "-c", SCRIPT)
