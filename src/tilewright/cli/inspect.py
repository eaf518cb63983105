"""`tilewright inspect`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument

from tilewright.checkpoints.reader import Checkpoint
from tilewright.checkpoints.tensors import DAMAGED, Tensor
from tilewright.cli.output import say
from tilewright.cli.tables import columns, spelt
from tilewright.errors import Error

CheckpointPath = Annotated[
    Path,
    Argument(
        metavar="CHECKPOINT", help="A safetensors or GGUF file, an index of shards, or a folder."
    ),
]


def inspect(checkpoint: CheckpointPath) -> None:
    """List a checkpoint's tensors, with their shapes and formats."""
    with Checkpoint(checkpoint) as opened:
        tensors = checked_tensors(opened)
    rows = [(name, shape_of(t), t.kind, size(t.nbytes), _note(t)) for name, t in tensors.items()]
    total = sum(tensor.nbytes for tensor in tensors.values())
    say(*columns([("tensor", "shape", "format", "size", ""), *rows]))
    say(f"{len(tensors)} tensor{'s' * (len(tensors) != 1)}, {size(total)}")
    for name, tensor in tensors.items():
        if tensor.kind == DAMAGED:
            raise Error(f"tensor {name!r} of {checkpoint} cannot be read: {tensor.problem}")


def _note(tensor: Tensor) -> str:
    return "not supported" if tensor.problem and tensor.kind != DAMAGED else ""


def checked_tensors(opened: Checkpoint) -> dict[str, Tensor]:
    """By name, with layer 2 before layer 10."""
    names = sorted(opened, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(9), name))
    return {name: opened.tensors[name].checked() for name in names}


def shape_of(tensor: Tensor) -> str:
    return "?" if tensor.shape is None else spelt(tensor.shape) or "scalar"


def size(nbytes: int) -> str:
    for unit, scale in ("GB", 1e9), ("MB", 1e6), ("kB", 1e3):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes} B"
