"""`tilewright quantize`."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod, sqrt
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

import tilewright.formats.quantize as quantizing
from tilewright.api.whole_models import is_hub_name, matches, progress_bar, require
from tilewright.checkpoints.containers import read_json
from tilewright.checkpoints.ggml import is_ggml_block
from tilewright.checkpoints.reader import Checkpoint
from tilewright.checkpoints.roles import Role, role_of
from tilewright.checkpoints.saved import OTHER_SUFFIXES, Entry, write
from tilewright.checkpoints.tensors import DAMAGED, FLOAT_DTYPES, Tensor
from tilewright.cli.inspect import checked_tensors, shape_of, size
from tilewright.cli.output import is_standard_output, say
from tilewright.cli.tables import columns
from tilewright.errors import Error
from tilewright.formats.arrays import row_chunks
from tilewright.formats.catalog import MADE_FORMATS
from tilewright.formats.panels import PANEL, values_of
from tilewright.formats.record import Format
from tilewright.formats.weights import Weights, panels_of


def quantize(
    checkpoint: Annotated[
        Path,
        Argument(metavar="MODEL", help="A checkpoint's file or folder, or a hub's owner/name."),
    ],
    weights: Annotated[str, Option(metavar="FORMAT", help=f"One of {', '.join(MADE_FORMATS)}.")],
    output: Annotated[
        Path, Option("-o", "--output", metavar="OUT", help="A new folder, or FILE.safetensors.")
    ],
    skip: Annotated[
        list[str] | None,
        Option(metavar="GLOB", help="Keep these tensors as they are. May be repeated."),
    ] = None,
    include: Annotated[
        list[str] | None,
        Option(
            metavar="GLOB", help="Quantize these matrices too, such as lm_head. May be repeated."
        ),
    ] = None,
    calibration: Annotated[
        Path | None,
        Option(metavar="TEXT_FILE", help="Round by GPTQ on this text. Needs a folder for -o."),
    ] = None,
) -> None:
    """Quantize a model's linear layers, and carry its other tensors over."""
    format = quantizing.as_made(quantizing.made_format("format", weights))
    skip, include = skip or [], include or []
    if is_standard_output(output):
        raise Error("a checkpoint is not written in order, so -o must name a file")
    if _is_folder(output, checkpoint):
        require("torch", "transformers")
        from tilewright.cli.quantize_model import quantize_model

        names = quantize_model(checkpoint, format.name, output, skip, include, calibration)
    elif calibration:
        raise Error("--calibration runs a whole model, so MODEL must be one, and -o a folder")
    else:
        names = _quantize_file(checkpoint, format, output, skip, include)
    for option, patterns in ("--skip", skip), ("--include", include):
        for pattern in patterns:
            if not any(matches(name, [pattern]) for name in names):
                print(f"warning: {option} {pattern!r} matches no tensor", file=sys.stderr)


def _is_folder(output: Path, source: Path) -> bool:
    """Only a transformers model can make a folder. Other checkpoints make a file of any name."""
    if output.suffix.lower() in (".safetensors", *OTHER_SUFFIXES):
        return False
    if output.exists() and not output.is_dir():
        return False
    if source.suffix.lower() == ".gguf" or is_hub_name(source):
        return True
    path = source / "config.json"
    config = read_json(path, "config") if path.is_file() else None
    return isinstance(config, dict) and "model_type" in config


def _quantize_file(
    checkpoint: Path, format: Format, output: Path, skip: list[str], include: list[str]
) -> list[str]:
    """Gives the names of the checkpoint's tensors."""
    with Checkpoint(checkpoint) as opened, progress_bar() as bar:
        if _is_among(output, [checkpoint, *opened.files]):
            raise Error(f"{output} is a part of the checkpoint itself: name another file")
        tensors = checked_tensors(opened)
        task = bar.add_task(f"Quantizing to {format.name}")
        entries: dict[str, Entry | Tensor] = {}
        jobs, outcomes = {}, {}
        for name, tensor in tensors.items():
            what = f"tensor {name!r} of {checkpoint}"
            role = Role.LINEAR if matches(name, include) else _role(name, tensors)
            reason = "skipped" if matches(name, skip) else _why_kept(tensor, role, format)
            outcomes[name] = f"kept: {reason}"
            if tensor.problem and (reason is None or any(map(is_ggml_block, tensor.parts))):
                raise Error(f"{what} cannot be read: {tensor.problem}")
            if tensor.shape is None or (reason and _is_copied(tensor)):
                entries[name] = tensor
                continue
            wanted = tensor.format if reason else format
            job = _Job(what, tensor, wanted, lambda count: bar.advance(task, count))
            entries[name] = Entry(wanted, tensor.shape, job, bool(reason) and tensor.has_g_idx)
            if reason is None:
                jobs[name] = job
        bar.update(task, total=sum(prod(e.shape) for e in entries.values() if isinstance(e, Entry)))
        write(output, entries)

    outcomes |= {name: f"{job.relative_error:.2e}" for name, job in jobs.items()}
    rows = [
        (name, shape_of(tensor), tensor.kind, format.name * (name in jobs), outcomes[name])
        for name, tensor in tensors.items()
    ]
    before = sum(tensor.nbytes for tensor in tensors.values())
    say(
        *columns([("tensor", "shape", "from", "to", "relative error"), *rows]),
        f"Quantized {len(jobs)} of {len(tensors)} tensors: "
        f"{size(before)} -> {size(output.stat().st_size)}",
    )
    return list(tensors)


def _is_among(path: Path, files: list[Path]) -> bool:
    try:
        return path.is_file() and any(map(path.samefile, files))
    except OSError:  # writing it will say why
        return False


def _role(name: str, tensors: dict[str, Tensor]) -> Role:
    tensor, layer = tensors[name], name.removesuffix(".weight")
    module = layer.rpartition(".")[0]
    if layer != name and f"{module}.weight" in tensors:  # a part of that layer, such as a rotation
        return Role.OTHER
    if layer.endswith("gate"):  # a gated MLP's is as large as its `up`, and a router is not
        up = tensors.get(f"{layer.removesuffix('gate')}up{name.removeprefix(layer)}")
        if up and up.shape == tensor.shape:
            return Role.LINEAR
    is_quantized = tensor.rows is not None and not tensor.format.is_plain
    is_refused = tensor.shape is None and tensor.parts[0].dtype not in FLOAT_DTYPES
    if is_quantized or is_refused:  # only weights get quantized, whatever their name and rank
        return role_of(f"{layer}.weight", 2)
    return role_of(name, len(tensor.shape or tensor.parts[0].shape))


def _why_kept(tensor: Tensor, role: Role, format: Format) -> str | None:
    if tensor.problem or tensor.shape is None:
        return None if role is Role.LINEAR or tensor.kind == DAMAGED else role
    if tensor.rows is None or tensor.format.is_integer:
        return "not floats" if tensor.kind != "f64" else "float64"
    if len(tensor.shape) not in (2, 3) or 0 in tensor.shape:
        return "not a matrix"
    if role is not Role.LINEAR:
        return role
    return f"already {format.name}" if tensor.format.name == format.name else None


def _is_copied(tensor: Tensor) -> bool:
    """Other tensors that keep their values are written as ours, since their layout may differ."""
    if tensor.rows is None or tensor.shape is None:
        return True
    return tensor.format.is_plain and len(tensor.shape) not in (2, 3)


@dataclass
class _Job:
    """The matrices of one tensor, converted one at a time as they are written."""

    what: str
    tensor: Tensor
    format: Format
    advance: Callable[[int], None]
    squared_error: float = 0
    squared_norm: float = 0

    @property
    def relative_error(self) -> float:
        """In the Frobenius norm, over the finite values of the source."""
        return self.squared_error and sqrt(self.squared_error / (self.squared_norm or np.nan))

    def __iter__(self) -> Iterator[Weights]:
        assert self.tensor.shape is not None
        *stack, n, k = self.tensor.shape
        for index in np.ndindex(*stack):
            yield self._convert(index)
            self.advance(n * k)

    @np.errstate(all="ignore")
    def _convert(self, index: tuple[int, ...]) -> Weights:
        tensor = self.tensor
        if self.format is tensor.format:
            return tensor.weights(index, self.what)
        if tensor.format.is_plain and tensor.rows is not None:
            values = tensor.rows(index)(slice(None))["elements"]  # mapped, and not copied
        else:
            values = tensor.weights(index, self.what).dequantize()
        result = quantizing.quantize(values, self.format.name)
        for rows in row_chunks(values.shape, PANEL):
            exact = values[rows].astype(np.float64)
            error = values_of(panels_of(result), rows) - exact
            finite = np.isfinite(exact)
            self.squared_error += float(np.square(error).sum(where=finite))
            self.squared_norm += float(np.square(exact).sum(where=finite))
        return result
