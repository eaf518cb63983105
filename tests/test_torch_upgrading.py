"""State dicts as the first release made them give the values that they hold."""

import copy
import pickle

import pytest
import torch
from torch import nn

from tilewright.torch import quantize_

from support.tiny_models import TOKENS, assert_same_logits, tiny


def first_release_state(floats, format):
    """Every nn.Linear is packed, and nothing else. The float model takes the rounded values."""
    state = copy.deepcopy(floats.state_dict())
    for place, layer in floats.named_modules():
        if type(layer) is nn.Linear:
            quantize_(alone := nn.Sequential(copy.deepcopy(layer)), format)
            layer.weight = nn.Parameter(alone[0].weight.clone())
            packed = alone[0].state_dict()
            if "weight:elements" in packed:
                del packed["weight"], state[f"{place}.weight"]
            state |= {f"{place}.{key.replace(':', f':{format}:')}": packed[key] for key in packed}
    return state


@pytest.mark.parametrize("format", ["mxfp4", "bf16"])
@pytest.mark.parametrize("kind", ["llama", "gpt2", "gpt_oss"])
def test_floats_beside_packed_layers_are_not_rounded(kind, format):
    state = first_release_state(floats := tiny(kind), format)
    quantize_(model := tiny(kind), format, skip=())
    model.load_state_dict(state)
    assert_same_logits(model, floats)
    assert torch.equal(model.get_input_embeddings()(TOKENS), floats.get_input_embeddings()(TOKENS))


def routed():
    return nn.ModuleDict({"gate": nn.Linear(64, 4), "experts": nn.ModuleList([nn.Linear(64, 8)])})


@pytest.mark.parametrize("format", ["mxfp4", "nvfp4"])
def test_a_packed_router_is_decoded(format):
    state = first_release_state(floats := nn.Sequential(routed()), format)
    quantize_(block := routed(), format)
    for model in nn.Sequential(pickle.loads(pickle.dumps(block))), nn.Sequential(block):
        model.load_state_dict(state)
        assert torch.equal(model[0].gate.weight, floats[0].gate.weight)
    del state[f"0.gate.weight:{format}:scales"]
    with pytest.raises(RuntimeError, match=r"gate\.weight.*scales"):
        model.load_state_dict(state)


@pytest.mark.parametrize("is_packed", [False, True])
def test_an_unknown_key_of_a_weight_is_unexpected(is_packed):
    floats = nn.Sequential(nn.Linear(32, 4))
    quantize_(model := copy.deepcopy(floats), "mxfp4")
    state = (model if is_packed else floats).state_dict() | {"0.weight:junk": torch.ones(1)}
    assert tuple(model.load_state_dict(state, strict=False)) == ([], ["0.weight:junk"])
