"""Watching the inputs of layers and experts, for the XᵀX that GPTQ takes."""

import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from tilewright.formats.dtypes import Array
from tilewright.torch.blocks import is_same
from tilewright.torch.experts import activated, expert_of_each_row, takes_all_tokens
from tilewright.torch.modules import float_matrices, swappable


class Inputs:
    """What some modules were given. Padding, and rows with NaN or inf, are left out."""

    def __init__(self) -> None:
        self.mask: Tensor | None = None  # of the batch that is running
        self._sums: dict[nn.Module, Tensor] = {}
        # Experts keep their tokens and routing, which take far less than a Hessian for each.
        self._routed: dict[nn.Module, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        self._latest: tuple[Tensor, Tensor] | None = None  # rows, and their XᵀX

    @contextmanager
    def watching(self, modules: Iterable[nn.Module]) -> Iterator[None]:
        with ExitStack() as hooks:
            for module in dict.fromkeys(modules):
                hooks.enter_context(module.register_forward_pre_hook(self._see, with_kwargs=True))
            yield

    def _see(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        x, *routing = inspect.signature(module.forward).bind(*args, **kwargs).args
        rows = x.reshape(x.shape[:-1].numel(), x.shape[-1]).float()
        is_kept = rows.isfinite().all(dim=1)
        mask = self.mask
        if takes_all_tokens(module):
            count = len(module.get_parameter("down_proj"))
            experts = expert_of_each_row(rows, count)
            routing, mask = [experts[:, None]], None if mask is None else mask.flatten().tile(count)
            is_kept &= rows.any(dim=1)
        if mask is not None and x.shape[:-1] in (mask.shape, (mask.numel(),)):
            is_kept &= mask.flatten().to(rows.device)
        rows = rows[is_kept]
        if routing:
            self._routed[module].append((rows, routing[0].flatten(0, -2)[is_kept]))
            return
        if self._latest is None or not is_same(rows, self._latest[0]):  # q, k and v share one
            self._latest = rows, rows.T @ rows
        self._sums[module] = self._sums.get(module, 0) + self._latest[1]

    def hessian(self, modules: Iterable[nn.Module], name: str, expert: int | None) -> Array | None:
        """For a matrix that these modules share. None if their inputs tell nothing."""
        if expert is None:
            terms = [self._sums[module] for module in modules if module in self._sums]
        else:
            inputs = (self._expert_inputs(m, name, expert) for m in modules if m in self._routed)
            terms = [rows.T @ rows for rows in inputs]
        total = sum(terms[1:], terms[0]) if terms else torch.zeros(())
        return total.cpu().numpy() if total.any() and total.isfinite().all() else None

    def _expert_inputs(self, module: Any, name: str, expert: int) -> Tensor:
        rows = torch.cat([x[(chosen == expert).any(dim=1)] for x, chosen in self._routed[module]])
        up = swappable(module)[0]
        if name == up:
            return rows
        rows = rows @ float_matrices(module, up)[expert].float().T
        if getattr(module, "has_bias", False):
            rows += getattr(module, f"{up}_bias")[expert]
        gated = activated(module, rows)
        return gated[gated.isfinite().all(dim=1)]
