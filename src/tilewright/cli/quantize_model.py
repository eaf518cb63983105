"""`tilewright quantize`, where it writes a model's folder."""

import json
from pathlib import Path
from typing import Any

import torch

from tilewright.api.whole_models import first_few, matches
from tilewright.checkpoints.roles import Role, role_of
from tilewright.cli.inspect import size
from tilewright.cli.output import say
from tilewright.errors import Error
from tilewright.files.reading import reading
from tilewright.torch import QuantizedEmbedding, quantize_, save_model
from tilewright.torch.loading import load
from tilewright.torch.modules import swappable
from tilewright.torch.packed import PackedModule
from tilewright.torch.sources import load_tokenizer, locate

_BATCHES, _BATCH_TOKENS = 16, 512  # the most of a calibration text that is used
_LAYOUTS = {"compressed-tensors": "compressed-tensors'", "mxfp4": "gpt-oss's"}


def quantize_model(
    source: Path,
    format: str,
    output: Path,
    skip: list[str],
    include: list[str],
    calibration: Path | None,
) -> list[str]:
    """Gives the names of the model's tensors."""
    with reading(output, "folder"):
        present = sorted(file.name for file in output.iterdir()) if output.is_dir() else []
    if present:  # perhaps only the hidden draft of a run that was killed
        raise Error(
            f"{output} is not empty, since it holds {first_few(present)}: name a new folder"
        )

    def rounding(name: str, role: Role, is_quantized: bool) -> str | None:
        is_wanted = role is Role.LINEAR or matches(name, include)
        return format if is_wanted and not matches(name, skip) else None

    if calibration is None:
        model = load(source, rounding, None, None)
    elif include:
        raise Error("--calibration rounds only linear layers, so it cannot go with --include")
    else:
        model = _calibrated(locate(source), format, skip, calibration)
    tables = (n for n, module in model.named_modules() if isinstance(module, QuantizedEmbedding))
    # compressed-tensors' layout would turn an embedding back into floats.
    is_table_wanted = any(matches(f"{name}.weight", include) for name in tables)
    save_model(model, output, **{"save_original_format": False} if is_table_wanted else {})

    quantization = json.loads((output / "config.json").read_text()).get("quantization_config", {})
    layout = _LAYOUTS.get(quantization.get("quant_method"), "Tilewright's")
    total = sum(file.stat().st_size for file in output.iterdir())
    say(f"Wrote {output} in {layout} layout: {size(total)}")
    names = [name for name, _ in model.named_parameters()]
    for place, module in model.named_modules():
        if isinstance(module, PackedModule):
            names += [f"{place}.{name}" for name in module.matrices()]
    return names


def _calibrated(path: Path, format: str, skip: list[str], text_file: Path) -> Any:
    with reading(text_file, "text"):
        text = text_file.read_text(encoding="utf-8-sig")
    if not text.strip():
        raise Error(f"{text_file} holds no text to calibrate on")
    tokens = torch.tensor([load_tokenizer(path)(text, verbose=False)["input_ids"]])
    model = load(path, lambda *_: None, None, None)
    if any(isinstance(module, PackedModule) for module in model.modules()):
        raise Error(f"--calibration needs a float model, and {path} is quantized")
    context = getattr(model.config.get_text_config(), "max_position_embeddings", _BATCH_TOKENS)
    batches = tokens.split(min(context, _BATCH_TOKENS), dim=1)[:_BATCHES]

    kept = [  # as without calibration
        place
        for place, module in model.named_modules()
        for name in swappable(module)
        if matches(f"{place}.{name}", skip)
        or isinstance(module, torch.nn.Embedding)
        or role_of(f"{place}.{name}", getattr(module, name).ndim) is not Role.LINEAR
    ]
    dtype = model.dtype
    quantize_(model.float(), format, skip=kept, calibration=batches)
    return model.to(dtype)
