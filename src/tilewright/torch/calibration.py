"""GPTQ for a whole model, one block at a time. The model itself is not changed."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from tilewright.formats.rounding import quantize_with_search
from tilewright.formats.weights import Weights
from tilewright.torch.batches import Batch, evaluating
from tilewright.torch.blocks import Call, trace_blocks
from tilewright.torch.hessians import Inputs
from tilewright.torch.modules import float_matrices, is_transposed, swappable
from tilewright.torch.selection import Swap

_HESSIAN_BYTES = 1 << 30  # gathered in one pass of the whole model, for layers outside blocks

Packed = dict[str, Weights | list[Weights]]  # by the names of a module's parameters


@dataclass(eq=False)
class _Target:
    """A parameter to round: a matrix, or a stack of them."""

    swap: Swap
    name: str
    rounded: list[Weights] = field(default_factory=list)

    @property
    def parameter(self) -> Tensor:
        parameter: Tensor = getattr(self.swap.first, self.name)
        return parameter

    @property
    def floats(self) -> Tensor:
        """As [matrices, N, K]."""
        floats = float_matrices(self.swap.first, self.name)
        return floats if self.is_stack else floats[None]

    @property
    def is_stack(self) -> bool:
        return self.parameter.ndim == 3

    def dequantized(self) -> Tensor:
        """In the shape, dtype and device of the parameter."""
        values = torch.empty_like(self.floats)
        for matrix, weights in zip(values, self.rounded, strict=True):
            matrix.copy_(torch.from_numpy(weights.dequantize()))
        values = values.mT if is_transposed(self.swap.first) else values
        return values if self.is_stack else values[0]


def calibrate(
    model: nn.Module, swaps: list[Swap], batches: list[Batch], advance: Callable[[int], object]
) -> tuple[dict[nn.Module, Packed], tuple[str, ...]]:
    """The weights for each swap's first module, and the names of those that saw no usable input.

    `advance` is told of the size of each matrix that is done.
    """
    targets = [_Target(swap, name) for swap in swaps for name in swappable(swap.first)]
    rounder = _Rounder(model, batches, advance)
    with evaluating(model):
        rounder.round_all(targets)
    packed: dict[nn.Module, Packed] = defaultdict(dict)
    for each in targets:
        packed[each.swap.first][each.name] = each.rounded if each.is_stack else each.rounded[0]
    return packed, tuple(dict.fromkeys(rounder.uncalibrated))


@dataclass
class _Rounder:
    model: nn.Module
    batches: list[Batch]
    advance: Callable[[int], object]
    uncalibrated: list[str] = field(default_factory=list)

    def round_all(self, targets: list[_Target]) -> None:
        reached: set[nn.Module] = set()
        with ExitStack() as hooks:
            for module in _modules_of(targets):
                hooks.enter_context(module.register_forward_pre_hook(lambda m, _: reached.add(m)))
            blocks = trace_blocks(self.model, self.batches)
        for target in targets:
            if _is_embedding(target) or reached.isdisjoint(target.swap.modules):
                self._round(target, Inputs())

        hidden_states: list[Tensor | None] = [None] * len(self.batches)
        for block, calls in blocks.items():
            members = set(block.modules())
            within = [target for target in targets if members.issuperset(target.swap.modules)]
            hidden_states = self._round_block(block, calls, hidden_states, within)

        for group in _within_budget([target for target in targets if not target.rounded]):
            self._round_together(group, lambda index: self.batches[index].run(self.model))

    def _round_block(
        self,
        block: nn.Module,
        calls: list[Call],
        inputs: list[Tensor | None],
        within: list[_Target],
    ) -> list[Tensor | None]:
        """Gives the rounded block's outputs, so that the next sees the inputs that it will have."""
        if pending := [target for target in within if not target.rounded]:
            self._round_together(pending, lambda index: calls[index].run(block, inputs[index], {}))
        names = {id(parameter): name for name, parameter in block.named_parameters()}
        rounded = {names[id(target.parameter)]: target.dequantized() for target in within}
        return [call.run(block, x, rounded) for call, x in zip(calls, inputs, strict=True)]

    def _round_together(self, targets: list[_Target], run_batch: Callable[[int], object]) -> None:
        inputs = Inputs()
        with inputs.watching(_modules_of(targets)):
            for index, batch in enumerate(self.batches):
                inputs.mask = batch.mask
                run_batch(index)
        for target in targets:
            self._round(target, inputs)

    def _round(self, target: _Target, inputs: Inputs) -> None:
        swap = target.swap
        for index, matrix in enumerate(target.floats):
            hessian = inputs.hessian(swap.modules, target.name, index if target.is_stack else None)
            if hessian is None and not _is_embedding(target):
                name = swap.modules[swap.first][0]
                self.uncalibrated.append(f"{name}[{index}]" if target.is_stack else name)
            rounded = quantize_with_search(matrix.cpu(), swap.format, hessian, swap.amax)
            target.rounded.append(rounded)
            self.advance(matrix.numel())


def _is_embedding(target: _Target) -> bool:
    """It has no inputs to weigh, and GPTQ for a head that is tied to it would move its rows."""
    return any(isinstance(module, nn.Embedding) for module in target.swap.modules)


def _modules_of(targets: list[_Target]) -> list[nn.Module]:
    return [module for target in targets for module in target.swap.modules]


def _within_budget(targets: list[_Target]) -> Iterator[list[_Target]]:
    group: list[_Target] = []
    total = 0
    for target in targets:
        size = 4 * target.floats.shape[-1] ** 2 * len(target.swap.modules)
        if group and total + size > _HESSIAN_BYTES:
            yield group
            group, total = [], 0
        group.append(target)
        total += size
    if group:
        yield group
