"""`tilewright generate`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tilewright.api.whole_models import require
from tilewright.cli.options import FORMAT_NAMES, Threads
from tilewright.cli.output import write_output
from tilewright.formats.quantize import made_format

_HEAD = "mxint8"


def generate(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A folder, a GGUF file or a hub's owner/name.")
    ],
    prompt: Annotated[str, Argument(metavar="PROMPT", help="A message, or a text to continue.")],
    weights: Annotated[
        str | None, Option(metavar="FORMAT", help=f"Round the layers to one of {FORMAT_NAMES}.")
    ] = None,
    activations: Annotated[
        str, Option(metavar="FORMAT", help="Round the layers' inputs to this, or `none`.")
    ] = "mxint8",
    tokens: Annotated[int, Option(min=1, metavar="N", help="Stop after N tokens.")] = 128,
    threads: Threads = None,
) -> None:
    """Stream text from a language model, and time it."""
    rounded = None if activations == "none" else made_format("activations", activations).name
    if weights is not None:
        made_format("weights", weights)
    require("torch", "transformers")
    import torch

    from tilewright.torch import load_model
    from tilewright.torch.generation import stream
    from tilewright.torch.sources import load_tokenizer, locate

    if threads:
        torch.set_num_threads(threads)
    path = locate(model)
    tokenizer = load_tokenizer(path)
    loaded = load_model(path, activations=rounded, weights=weights, head=_HEAD)
    timing = stream(loaded, tokenizer, prompt, tokens, lambda text: write_output(None, text))
    print(timing, file=sys.stderr)
