"""Split a quantized MLP and a set of experts over two processes, with torch.distributed.

Each process keeps half of the weights. It computes its part of the result, and one all-reduce adds
the parts. Both run here, over loopback: on several machines, only `init_process_group` changes.
"""

import os
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing

import tilewright as tw

PROCESSES = 2
TOKENS, HIDDEN, INNER = 12, 128, 256
EXPERTS, CHOSEN = 4, 2  # in all, and for each token
OPTIONS = {"activations": "mxint8", "threads": 1}


def mlp(x, gate, up, down):
    inner = tw.linear(x, gate, epilogue="silu", **OPTIONS) * tw.linear(x, up, **OPTIONS)
    return tw.linear(inner, down, **OPTIONS)


def load_mlp(checkpoint, rank, processes):
    """Tensor parallelism: some rows of gate and up, and the columns of down that read them.

    The cut is on the edge of a block, so weights and activations are rounded as in one process.
    """
    part = INNER * rank // processes, INNER * (rank + 1) // processes
    gate, up = (checkpoint.load(name).rows(*part) for name in ("gate", "up"))
    return gate, up, checkpoint.load("down").columns(*part)


def mixture(x, scores, experts):
    """The sum over those of each token's chosen experts that are in `experts`, a dict by number."""
    weights, choices = scores.softmax(-1).topk(CHOSEN)
    routes = [torch.where(choices == number) for number in experts]
    sizes = [len(tokens) for tokens, _ in routes]
    tokens, slots = map(torch.cat, zip(*routes, strict=True))
    ups, downs = zip(*experts.values(), strict=True)
    inner = tw.grouped_linear(x[tokens], ups, sizes, epilogue="silu", **OPTIONS)
    rows = tw.grouped_linear(inner, downs, sizes, **OPTIONS)
    return torch.zeros_like(x).index_add(0, tokens, rows * weights[tokens, slots, None])


def load_experts(checkpoint, rank, processes):
    """Expert parallelism: whole experts, and the others are never read."""
    return {
        number: (checkpoint.load(f"{number}.up"), checkpoint.load(f"{number}.down"))
        for number in range(rank, EXPERTS, processes)
    }


def compute(file, rank, processes):
    torch.manual_seed(1)  # every process has the same input
    x, scores = torch.randn(TOKENS, HIDDEN), torch.randn(TOKENS, EXPERTS)
    with tw.open(file) as checkpoint:
        return {
            "MLP": mlp(x, *load_mlp(checkpoint, rank, processes)),
            "experts": mixture(x, scores, load_experts(checkpoint, rank, processes)),
        }


def work(rank, file):
    store, timeout = file.with_name("store").as_uri(), timedelta(minutes=5)
    dist.init_process_group("gloo", store, timeout, world_size=PROCESSES, rank=rank)
    results = compute(file, rank, PROCESSES)
    for part in results.values():
        dist.all_reduce(part)
    dist.destroy_process_group()
    if rank == 0:
        for name, whole in compute(file, 0, 1).items():
            error = (results[name] - whole).abs().max() / whole.abs().max()
            print(f"{name}: {error:.1e} from the one-process result", flush=True)
            assert error < 1e-5, "only the order of float32 sums may differ"


def main():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    shapes = {"gate": (INNER, HIDDEN), "up": (INNER, HIDDEN), "down": (HIDDEN, INNER)}
    shapes |= {f"{n}.{name}": shapes[name] for n in range(EXPERTS) for name in ("up", "down")}
    torch.manual_seed(0)
    weights = {name: tw.quantize(torch.randn(shape) / 8, "mxfp4") for name, shape in shapes.items()}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "layers.safetensors"
        tw.save(file, weights)
        torch.multiprocessing.spawn(work, (file,), PROCESSES)


if __name__ == "__main__":
    main()
