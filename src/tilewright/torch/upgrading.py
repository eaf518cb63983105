"""Loading the state dicts of the first release, which swapped every `nn.Linear` and no more."""

import re
from typing import Any

import torch
from torch import Tensor, nn

from tilewright.errors import Error
from tilewright.formats.catalog import FLOAT_FORMATS
from tilewright.torch.layer import QuantizedLinear
from tilewright.torch.packed import PackedModule
from tilewright.torch.selection import is_router
from tilewright.torch.state import Unrounded, take_packed

_OLD_KEY = re.compile(r"weight:\w+:elements$")


def upgrade_state_dict(model: nn.Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    """The hook by which `load_state_dict` gives a swapped model the values of such a state."""
    *_, errors = rest
    _keep_floats(model, state, prefix)
    if any(map(_OLD_KEY.search, state)):
        try:
            _decode_routers(model, state, prefix)
        except Error as error:
            errors.append(str(error))


upgrade_state_dict.__module__ = "tilewright.torch"  # pickles name the public path


def accept_old_states(model: nn.Module) -> None:
    if not any(
        getattr(each, "hook", None) is upgrade_state_dict
        for each in model._load_state_dict_pre_hooks.values()
    ):
        model.register_load_state_dict_pre_hook(upgrade_state_dict)


def _decode_routers(model: nn.Module, state: dict[str, Any], prefix: str) -> None:
    for place, module in model.named_modules(remove_duplicate=False):
        name = f"{prefix}{place}.weight"
        if type(module) is not nn.Linear or name in state or not is_router(model, place):
            continue
        if tensor := take_packed(name, state, module.in_features):
            values = torch.from_numpy(tensor.matrix(None, name).dequantize())
            state[name] = values.to(module.weight.dtype)


def _keep_floats(model: nn.Module, state: dict[str, Any], prefix: str) -> None:
    """Embeddings, `Conv1D` and experts were stored as floats, and must not be rounded now."""
    layer_dtypes, others = set(), {}
    for place, module in model.named_modules(remove_duplicate=False):
        if not isinstance(module, PackedModule):
            continue
        for leaf, (like, *_) in module.matrices().items():
            name, is_plain = f"{prefix}{place}.{leaf}", FLOAT_FORMATS[like.format].is_plain
            if not (isinstance(value := state.get(name), Tensor) and value.is_floating_point()):
                continue
            if not isinstance(module, QuantizedLinear) or module.is_transposed:
                others[name] = is_plain
            elif is_plain:
                layer_dtypes.add(value.dtype)
    has_old_keys = any(map(_OLD_KEY.search, state))
    for name, is_plain in others.items():
        # A plain format has no keys of its own: only the layers' dtype shows that it was applied.
        if has_old_keys or (is_plain and layer_dtypes and state[name].dtype not in layer_dtypes):
            state[name] = Unrounded(state[name])
