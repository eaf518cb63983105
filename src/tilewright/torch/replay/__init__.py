"""Decoding a token with one native call for each decoder layer.

For one token, a layer's forty small torch ops take longer than its matrix products. So they are
recorded once (`recording.py`), become kernels on the tensors of that recording (`lowering.py`), and
are replayed (`layers.py`) for as long as nothing in the layer has changed (`guards.py`).
"""

import sys
from typing import Any

from torch import Tensor, nn

from tilewright.torch.forwards import Shortcut
from tilewright.torch.packed import PackedModule


def replay_decoder_layers(model: nn.Module) -> None:
    """transformers is never imported for this. Its caches and hooks differ between releases."""
    if (layers := sys.modules.get("transformers.modeling_layers")) is None:
        return
    release = tuple(map(int, sys.modules["transformers"].__version__.split(".")[:2]))
    if not (5, 27) <= release < (6, 0):
        return
    for module in model.modules():
        is_layer = isinstance(module, layers.GradientCheckpointingLayer) and module is not model
        is_open = is_layer and "forward" not in vars(module)
        if is_open and any(isinstance(each, PackedModule) for each in module.modules()):
            vars(module)["forward"] = ReplayedForward(module)


class ReplayedForward(Shortcut):
    """A decoder layer's `forward`, which replays its ops for one new token of each sequence."""

    __module__ = "tilewright.torch"  # pickles name the public path

    def __init__(self, module: nn.Module) -> None:
        from tilewright.torch.replay.layers import Recordings

        super().__init__(module)
        self._recordings = Recordings(module)

    def _attempt(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
        return self._recordings.replay(module, args, kwargs)
