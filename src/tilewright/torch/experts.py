"""The module that takes the place of a fused stack of experts.

transformers' experts interface says how a stack is laid out and gated, and this follows it. Its
registry is not used, since that chooses for a whole model, and `skip` may leave some layers.
"""

from copy import copy
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from tilewright.api.linear import grouped_linear
from tilewright.errors import Error
from tilewright.formats.weights import Weights
from tilewright.torch.operators import is_recording, recorded
from tilewright.torch.packed import PackedModule
from tilewright.torch.threads import on_torch_threads

_INTERFACE = "has_gate", "has_bias", "is_transposed", "_apply_gate"
_LLAMA4 = "transformers.models.llama4.modeling_llama4", "Llama4TextExperts"


def takes_all_tokens(module: nn.Module) -> bool:
    """Llama 4's stacks lack the interface. Each expert is given every token, times its score."""
    return (type(module).__module__, type(module).__name__) == _LLAMA4


def expert_of_each_row(x: Tensor, count: int) -> Tensor:
    """Of what such a stack is given."""
    return torch.arange(count, device=x.device).repeat_interleave(len(x) // count)


def activated(module: Any, rows: Tensor) -> Tensor:
    """What a float stack does between its up and its down projection."""
    if takes_all_tokens(module):
        gate, up = rows.chunk(2, dim=-1)
        return torch.mul(up, module.act_fn(gate))
    gated: Tensor = module._apply_gate(rows) if module.has_gate else module.act_fn(rows)
    return gated


def stack_names(module: nn.Module) -> tuple[str, ...]:
    """Of the up and the down projection. None unless the module is a stack that we can swap."""
    if takes_all_tokens(module):
        return "gate_up_proj", "down_proj"
    if isinstance(module, PackedModule) or not all(hasattr(module, name) for name in _INTERFACE):
        return ()
    names = "gate_up_proj" if module.has_gate else "up_proj", "down_proj"
    return names if all(getattr(module._parameters.get(n), "ndim", 0) == 3 for n in names) else ()


class QuantizedExperts(PackedModule):
    """Two calls of `tw.grouped_linear`, around the original's own gating. Made by `quantize_`."""

    __module__ = "tilewright.torch"  # pickles name the public path
    _original: Any

    def __init__(
        self, original: nn.Module, weights: dict[str, list[Weights]], activations: str | None
    ) -> None:
        super().__init__()
        self.weights = {name: weights[name] for name in stack_names(original)}
        self.activations = activations
        self.is_transposed = bool(getattr(original, "is_transposed", True))
        self.num_experts = len(weights["down_proj"])
        self._stack = (self.num_experts,)
        self._widths = {name: stack[0].shape[0] for name, stack in weights.items()}
        # A copy without the stacks does the gating. It is no submodule, so names stay as they
        # were. It has our own tables of parameters, so it follows `to` and `load_state_dict`.
        vars(self)["_original"] = rest = copy(original)
        for table in "_parameters", "_buffers", "_modules":
            kept = {name: each for name, each in vars(rest)[table].items() if name not in weights}
            vars(self)[table] = vars(rest)[table] = kept
        self._non_persistent_buffers_set = set(original._non_persistent_buffers_set)

    def forward(
        self,
        hidden_states: Tensor,
        top_k_index: Tensor | None = None,
        top_k_weights: Tensor | None = None,
    ) -> Tensor:
        if takes_all_tokens(self._original):
            return self._through_all(hidden_states)
        if top_k_index is None or top_k_weights is None:
            raise Error("a stack of experts needs each token's experts and their weights")
        if len(top_k_index) == 1:  # one token's rows need no sorting
            x = hidden_states.expand(top_k_index.shape[-1], -1)
            rows = self._through_experts(x, top_k_index[0])
        else:
            experts, order = top_k_index.reshape(-1).sort()
            x = hidden_states[order // top_k_index.shape[-1]]
            rows = self._through_experts(x, experts)[order.argsort()]
        by_token = rows.unflatten(0, top_k_index.shape)
        mixed: Tensor = (by_token * top_k_weights.unsqueeze(-1)).sum(dim=-2)
        return mixed.to(hidden_states.dtype)

    def _through_all(self, x: Tensor) -> Tensor:
        """An expert that a token did not choose is given zeros, and would give zeros back."""
        experts = expert_of_each_row(x, self.num_experts)
        if is_recording():  # a graph's shapes cannot depend on values
            return self._through_experts(x, experts)
        (chosen,) = x.any(dim=1).nonzero(as_tuple=True)
        rows = self._through_experts(x[chosen], experts[chosen])
        return torch.zeros_like(x).index_copy(0, chosen, rows)

    def _through_experts(self, x: Tensor, experts: Tensor) -> Tensor:
        original, (up, down) = self._original, self.weights
        rows = activated(original, self._project(x, up, experts))
        rows = self._project(rows, down, experts)
        if getattr(original, "has_post_expert_norm", False):
            rows = original._apply_post_expert_norm(rows, experts)
        return rows

    def _project(self, x: Tensor, stack: str, experts: Tensor) -> Tensor:
        has_bias = getattr(self._original, "has_bias", False)
        bias = self._parameters[f"{stack}_bias"] if has_bias else None
        if is_recording() or x.requires_grad:
            operator = torch.ops.tilewright.grouped_linear
            return recorded(operator, x, self._widths[stack], self._handle, bias, stack, experts)
        return self.multiply(x, bias, stack, experts)

    def multiply(self, x: Tensor, bias: Any, stack: str, experts: Tensor) -> Tensor:
        """Each row of x by its expert. Neighbours with one expert make a group."""
        groups = [(expert, len(list(rows))) for expert, rows in groupby(experts.tolist())]
        if not groups:
            return x.new_empty((0, self._widths[stack]))
        chosen, sizes = map(list, zip(*groups, strict=True))
        self.check_routing(chosen)
        matrices = self.weights[stack]
        dtype, target = x.dtype, "host"
        if x.is_cuda:
            from tilewright.api.cuda_tensors import target_for

            target = target_for(x.get_device(), dtype, matrices[0].format, self.activations)
        elif dtype is torch.bfloat16 and self.activations:  # torch widens it faster than NumPy
            x = x.float()
        y: Any = on_torch_threads(
            grouped_linear,
            x,
            [matrices[expert] for expert in chosen],  # idle experts would cost a check each
            sizes,
            bias=None if bias is None else bias.detach()[chosen],
            activations=self.activations,
            target=target,
        )
        result: Tensor = y.to(dtype)
        return result

    def check_routing(self, experts: list[int]) -> None:
        if outside := [expert for expert in experts if not 0 <= expert < self.num_experts]:
            raise Error(f"a token is routed to expert {outside[0]} of {self.num_experts}")

    def matrices(self) -> dict[str, list[Weights]]:
        return self.weights

    def _load(self, name: str, matrices: list[Weights]) -> None:
        self.weights[name] = matrices

    def extra_repr(self) -> str:
        formats = ", ".join(f"{name}={stack[0].format}" for name, stack in self.weights.items())
        return f"num_experts={self.num_experts}, {formats}, activations={self.activations}"
