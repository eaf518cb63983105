"""A model's blocks, and what each was called with, so that they can be run one at a time."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from tilewright.torch.batches import Batch, cloned

_STATELESS = (Tensor, bool, int, float, str, type(None), torch.dtype, torch.device)


class Call(NamedTuple):
    """The arguments of a block."""

    hidden_states: Tensor | None  # None if they are what the block before gave
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def run(self, block: nn.Module, previous: Any, parameters: dict[str, Tensor]) -> Any:
        """The block's hidden states, with `parameters` standing in for its own."""
        first = previous if self.hidden_states is None else self.hidden_states
        args, kwargs = cloned(((first, *self.args), self.kwargs))
        return _hidden_states(torch.func.functional_call(block, parameters, args, kwargs))


def trace_blocks(model: nn.Module, batches: list[Batch]) -> dict[nn.Module, list[Call]]:
    """Each block's call for each batch, in the order in which the blocks run.

    It is empty unless every batch passes once through the same blocks, with no state such as a
    key-value cache among their arguments.
    """
    traces = [_trace(model, batch) for batch in batches]
    calls: dict[nn.Module, list[Call]] = defaultdict(list)
    for trace in traces:
        for block, call in trace:
            if call is None:
                return {}
            calls[block].append(call)
    is_regular = all([block for block, _ in trace] == list(calls) for trace in traces)
    return calls if is_regular else {}


def _trace(model: nn.Module, batch: Batch) -> list[tuple[nn.Module, Call | None]]:
    trace: list[tuple[nn.Module, Call | None]] = []
    previous: Any = None

    def before(block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        is_stateless = all(isinstance(each, _STATELESS) for each in tree_leaves((args, kwargs)))
        if is_stateless and args and isinstance(args[0], Tensor):
            follows = previous is not None and is_same(args[0], previous)
            trace.append((block, Call(None if follows else args[0].clone(), args[1:], kwargs)))
        else:
            trace.append((block, None))

    def after(block: nn.Module, args: object, output: object) -> None:
        nonlocal previous
        previous = cloned(_hidden_states(output))

    with ExitStack() as hooks:
        for block in dict.fromkeys(_blocks_in(model)):
            hooks.enter_context(
                block.register_forward_pre_hook(before, with_kwargs=True, prepend=True)
            )
            hooks.enter_context(block.register_forward_hook(after))
        batch.run(model)
    return trace


def _blocks_in(module: nn.Module) -> Iterator[nn.Module]:
    """The members of the outermost lists."""
    for child in module.children():
        if isinstance(module, nn.ModuleList | nn.Sequential) and type(child) is not nn.ModuleList:
            yield child
        else:
            yield from _blocks_in(child)


def _hidden_states(output: object) -> Tensor | None:
    first = output[0] if isinstance(output, tuple | list) and output else output
    return first if isinstance(first, Tensor) else None


def is_same(a: Tensor, b: Tensor) -> bool:
    return (a.dtype, a.device) == (b.dtype, b.device) and torch.equal(a, b)
