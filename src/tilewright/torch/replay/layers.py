"""Which calls of a decoder layer are replayed, and the recordings that each layer has."""

import logging
import os
from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import Any
from weakref import WeakSet, ref

import torch
from torch import Tensor, nn
from torch._C import _is_torch_function_mode_enabled
from transformers import DynamicCache

from tilewright.runtime.signature import GEMV_ROWS
from tilewright.torch.forwards import has_global_hooks
from tilewright.torch.packed import on_new_weights
from tilewright.torch.replay.attention import CachedAttention
from tilewright.torch.replay.caches import is_plain_cache
from tilewright.torch.replay.guards import Guard, is_collecting_outputs, obstacle
from tilewright.torch.replay.lowering import lower
from tilewright.torch.replay.program import Program
from tilewright.torch.replay.recording import (
    Attend,
    Declined,
    Mask,
    Recorder,
    record,
    storage_of,
    tensors_in,
)
from tilewright.torch.threads import gather_torch_threads

_MOST_RECORDINGS = 3  # for each layer
_MOST_MISSES = 4  # in a row. After more, a call is recorded only if it is like the one before
_log = logging.getLogger("tilewright.replay")


class _Call:
    """A layer's arguments, sorted into what changes with each token and what a recording fixes."""

    def __init__(self, args: Any, kwargs: dict[str, Any]) -> None:
        self.tensors: list[Tensor] = []
        self.cache: Any = None
        self.mask: Tensor | None = None
        self.is_plain = True
        self.key = *kwargs, *map(self._describe, (*args, *kwargs.values()))

    def _describe(self, value: Any) -> object:
        kind = type(value)
        if value is None or kind is bool:
            return value
        if kind is tuple:
            return *map(self._describe, value), tuple
        if kind is Tensor and value.ndim != 4:
            self.tensors.append(value)
            return value.shape, value.dtype
        if kind is Tensor and self.mask is None:
            self.mask = value
        elif kind is DynamicCache and self.cache is None and is_plain_cache(value):
            self.cache = value
        else:
            self.is_plain = False
        return kind


def _stand_in(value: Any, recorder: Recorder, inputs: list[Tensor]) -> Any:
    """`inputs` gains the copies of tensors, in the order of `_Call.tensors`."""
    if type(value) is tuple:
        return tuple(_stand_in(each, recorder, inputs) for each in value)
    if type(value) is not Tensor:
        return recorder if type(value) is DynamicCache else value
    if value.ndim == 4:
        return Mask()
    inputs.append(value.clone(memory_format=torch.contiguous_format))
    return inputs[-1]


class _Recording:
    def __init__(self, layer: nn.Module, args: Any, kwargs: dict[str, Any], threads: int) -> None:
        recorder, inputs = Recorder(), list[Tensor]()
        args = _stand_in(args, recorder, inputs)
        kwargs = {name: _stand_in(value, recorder, inputs) for name, value in kwargs.items()}
        self._result = record(layer, recorder, lambda forward: forward(*args, **kwargs))
        if (count := sum(isinstance(op, Attend) for op in recorder.ops)) != 1:
            raise Declined(f"it attends through transformers' interface {count} times")
        self._program = program = Program(threads)
        for op in recorder.ops:
            if isinstance(op, Attend):
                self._attention = CachedAttention(program, op)
            else:
                lower(program, op)
        program.close()
        operands = [op.operands for op in recorder.ops]
        read = set(map(storage_of, tensors_in([self._result, operands])))
        self._inputs = [(i, x) for i, x in enumerate(inputs) if storage_of(x) in read]

    def __call__(self, call: _Call, first_worker: int) -> Tensor | None:
        for index, place in self._inputs:
            place.copy_(call.tensors[index])
        has_run = self._attention.run(self._program, first_worker, call.cache, call.mask)
        return self._result.clone() if has_run else None


class Recordings:
    """Of one layer. They keep their values in place, so its calls take turns."""

    def __init__(self, layer: nn.Module) -> None:
        self._misses = 0
        self._reset()
        # The guard holds the layer's attributes, and so this. Only the collector would free them.
        self._watch = ref(layer, partial(_forget_if_alive, ref(self)))
        _everyone.add(self)

    def _reset(self) -> None:
        self._lock = Lock()
        self._forget()

    def _forget(self) -> None:
        self._guard: Guard | None = None
        self._by_key: dict[object, _Recording | None] = {}
        self._missed: object = None

    def replay(self, layer: nn.Module, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
        """None if the layer's own `forward` must run."""
        shape = args[0].shape
        if len(shape) != 3 or shape[1] != 1 or not 0 < shape[0] <= GEMV_ROWS or _is_observed():
            return None
        call = _Call(args, kwargs)
        if not call.is_plain or call.cache is None:
            return None
        first_worker, threads = gather_torch_threads()
        with self._lock:
            recording = self._find(layer, args, kwargs, (type(layer), call.key), threads)
            return recording(call, first_worker) if recording else None

    def _find(
        self, layer: nn.Module, args: Any, kwargs: dict[str, Any], key: object, threads: int
    ) -> _Recording | None:
        if not ((guard := self._guard) and guard.holds()):
            self._forget()
            guard = self._guard = Guard(layer)
        by_key, key = self._by_key, (key, threads)
        if key in by_key:
            self._misses = 0
            return by_key[key]
        is_repeated, self._missed = key == self._missed, key
        self._misses += 1
        if self._misses > _MOST_MISSES and not is_repeated:
            return None
        if len(by_key) == _MOST_RECORDINGS:
            del by_key[next(iter(by_key))]
        try:
            if reason := obstacle(layer, guard):
                raise Declined(reason)
            with torch.inference_mode(False), torch.no_grad():  # so that it serves in both modes
                by_key[key] = _Recording(layer, args, kwargs, threads)
        except Declined as reason:
            _log.info("%s runs op by op: %s", type(layer).__name__, reason)
            by_key[key] = None
        return by_key[key]


def _forget_if_alive(recordings: ref[Recordings], layer: object) -> None:
    if alive := recordings():
        alive._forget()


_everyone: WeakSet[Recordings] = WeakSet()


def _for_everyone(action: Callable[[Recordings], None]) -> None:
    for each in list(_everyone):
        action(each)


on_new_weights.append(partial(_for_everyone, Recordings._forget))  # they keep the old in memory
if hasattr(os, "register_at_fork"):  # a thread that is gone may hold a lock
    os.register_at_fork(after_in_child=partial(_for_everyone, Recordings._reset))


def _is_observed() -> bool:
    return bool(
        torch.is_grad_enabled()
        or torch.is_autocast_enabled("cpu")
        or _is_torch_function_mode_enabled()
        or is_collecting_outputs()
        or has_global_hooks()
    )
