"""Whole transformers models, in and out. transformers is imported only when one is asked for."""

from functools import partial
from os import PathLike
from typing import Any

import torch
from torch import nn

from tilewright.api.whole_models import require
from tilewright.checkpoints.roles import Role
from tilewright.errors import Error
from tilewright.files.reading import as_path
from tilewright.formats.quantize import made_format


def load_model(
    source: str | PathLike[str],
    *,
    activations: str | None = None,
    weights: str | None = None,
    head: str | None = None,
    dtype: torch.dtype = torch.float32,
) -> Any:
    """A transformers model from a folder, a GGUF file or a hub name. Its weights stay packed.

    `activations`, `weights` and `head` are formats. As they are read, linear layers and experts are
    rounded to `weights`, and a float output head to `head`. `dtype` is that of all the rest.
    """
    formats = {"activations": activations, "weights": weights, "head": head}
    activations, weights, head = (
        None if name is None else made_format(what, name).name for what, name in formats.items()
    )
    if dtype not in (torch.float32, torch.bfloat16, torch.float16):
        raise Error(f"dtype must be torch.float32, torch.bfloat16 or torch.float16, not {dtype!r}")
    require("transformers")
    from tilewright.torch.loading import load

    def rounding(name: str, role: Role, is_quantized: bool) -> str | None:
        return {Role.LINEAR: weights, Role.HEAD: None if is_quantized else head}.get(role)

    model = load(as_path(source), rounding, activations, dtype)
    route_saving(model)
    return model


def save_model(model: nn.Module, save_directory: str | PathLike[str], **options: Any) -> None:
    """Write a whole model folder. A quantized model's `save_pretrained` is this function.

    The options are those of transformers' `save_pretrained`.
    """
    require("transformers")
    from tilewright.torch.saving import save

    save(model, as_path(save_directory), options)


save_model.__module__ = "tilewright.torch"  # pickles name the public path


def route_saving(model: nn.Module) -> None:
    """transformers' own `save_pretrained` would join, split or permute our arrays like floats."""
    for module in model.modules():
        if hasattr(type(module), "save_pretrained") and hasattr(module, "all_tied_weights_keys"):
            vars(module)["save_pretrained"] = partial(save_model, module)
