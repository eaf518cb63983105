"""Running a decoder layer once, to learn its ops. Attention and its cache make one op."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import _C, Tag, Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AttentionInterface, PreTrainedConfig

_IMPLEMENTATION = "tilewright_recording"
# A later token would take another way through the layer, or get other shapes.
_UNREPEATABLE = {Tag.data_dependent_output, Tag.nondeterministic_seeded, Tag.inplace_view}
_PRODUCTS = "tilewright::linear", "tilewright::grouped_linear"
_MOST_ELEMENTS = 2**20  # of one op's result, since a recording keeps them all
_READS_VALUES = {Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.data_ptr, Tensor.__repr__}


class Declined(Exception):
    """Why a layer cannot be replayed."""


class Op(NamedTuple):
    operator: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any

    @property
    def operands(self) -> Any:
        return self.args, self.kwargs


class Attend(NamedTuple):
    """The cache takes one key and value, and `module` attends to all that it then holds."""

    module: nn.Module
    cache_index: int
    query: Tensor
    key: Tensor
    value: Tensor
    has_mask: bool
    options: dict[str, Any]
    result: Tensor

    @property
    def operands(self) -> Any:
        return self.query, self.key, self.value, self.options.get("s_aux")


class Mask:
    """Stands in for the attention mask, whose length grows: it can only be handed on."""


@dataclass
class Recorder:
    """Stands in for the cache."""

    ops: list[Op | Attend] = field(default_factory=list)
    owned: set[int] = field(default_factory=set)  # the storages that the ops made
    originals: dict[nn.Module, nn.Module] = field(default_factory=dict)

    def update(self, key: Tensor, value: Tensor, index: int, *args: Any, **kwargs: Any) -> Any:
        cached = _Cached(self, index, key, value, len(self.ops))
        return cached, cached


@dataclass(frozen=True)
class _Cached:
    """Stands in for all the keys and values of a layer: they too can only be handed on."""

    recorder: Recorder
    index: int
    key: Tensor
    value: Tensor
    ops_before: int


def _attend(
    module: nn.Module, query: Tensor, keys: Any, values: Any, *args: Any, **options: Any
) -> Any:
    (mask,) = args or [options.pop("attention_mask")]
    if not (isinstance(keys, _Cached) and values is keys and isinstance(mask, Mask | None)):
        raise Declined("its attention does not read the cache and the mask as they are")
    recorder = keys.recorder
    if any(isinstance(op, Op) and _written(op) for op in recorder.ops[keys.ops_before :]):
        raise Declined("it writes in place between the cache and attention")
    with _C._DisableTorchDispatch():
        batch, heads, tokens, _ = query.shape
        result = query.new_zeros(batch, tokens, heads, keys.value.shape[-1])
    recorder.owned.add(storage_of(result))
    source, operands = (recorder.originals[module], keys.index), (query, keys.key, keys.value)
    recorder.ops.append(Attend(*source, *operands, mask is not None, options, result))
    return result, None


AttentionInterface.register(_IMPLEMENTATION, _attend)


def record(layer: nn.Module, recorder: Recorder, call: Callable[[Any], Any]) -> Tensor:
    """`call` runs a `forward` on the stand-ins. The result and all that the ops read stay valid.

    No mode of torch may be active.
    """
    twin = _twin(layer, recorder)
    before = {each: _attributes(each) for each in recorder.originals}
    try:
        # `with` would set flags that all threads share, and Ctrl-C could leave a mode behind.
        _C._push_on_torch_function_stack(_NoValues())
        _C._push_on_torch_dispatch_stack(_EachOp(recorder))
        result = call(twin.forward)
    except Declined:
        raise
    except Exception as error:  # if it was no stand-in's doing, the real call will raise it too
        raise Declined(f"it does more than hand on the cache and the mask: {error!r}") from None
    finally:
        while _C._len_torch_dispatch_stack():
            _C._pop_torch_dispatch_stack(None)
        while _C._len_torch_function_stack():
            _C._pop_torch_function_stack()
    if any(_attributes(each) != attributes for each, attributes in before.items()):
        raise Declined("it sets an attribute")
    if type(result) is not Tensor:
        raise Declined(f"it returns a {type(result).__name__}")
    return result


def _twin(module: nn.Module, recorder: Recorder) -> nn.Module:
    """With the same weights, and our attention. Other threads may be using the original."""
    twin = object.__new__(type(module))
    attributes = vars(twin)
    attributes |= vars(module)
    children = module._modules.items()
    attributes["_modules"] = {n: None if c is None else _twin(c, recorder) for n, c in children}
    attributes["_parameters"], attributes["_buffers"] = {**module._parameters}, {**module._buffers}
    attributes.pop("forward", None)  # it would run the original
    if isinstance(attributes.get("config"), PreTrainedConfig):
        attributes["config"] = copy(attributes["config"])
        attributes["config"]._attn_implementation_internal = _IMPLEMENTATION
    recorder.originals[twin] = module
    return twin


def _attributes(module: nn.Module) -> list[int]:
    spaces = vars(module), module._parameters, module._buffers
    return [id(value) for space in spaces for value in space.values()]


class _NoValues(TorchFunctionMode):
    """These reads do not pass through the dispatcher."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _READS_VALUES:
            raise Declined(f"it reads a tensor's values with {func.__name__}")
        return func(*args, **kwargs or {})


class _EachOp(TorchDispatchMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._recorder = recorder

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import it

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op, owned = Op(func, args, kwargs or {}, None), self._recorder.owned
        operands = tensors_in(op.operands)
        if not all(map(is_plain_tensor, operands)):
            raise Declined(f"{func} reads what is no plain tensor on the CPU")
        if _UNREPEATABLE.intersection(func.tags) or _has_unknown_shape(func, operands):
            raise Declined(f"{func} cannot be replayed")
        if not owned.issuperset(map(storage_of, _written(op))):
            raise Declined(f"{func} writes to an input or a weight")
        if func.name() in _PRODUCTS:
            result = args[0].new_zeros(*args[0].shape[:-1], args[1])  # only its place matters
        else:
            result = func(*args, **op.kwargs)
        made = set(map(storage_of, tensors_in(result))) - set(map(storage_of, operands))
        if made and any(y.numel() > _MOST_ELEMENTS for y in tensors_in(result)):
            raise Declined(f"the result of {func} is too large to keep")
        if made or _written(op):  # and not just a view
            self._recorder.ops.append(op._replace(result=result))
        owned |= made
        return result


def _has_unknown_shape(operator: Any, operands: list[Tensor]) -> bool:
    if operator is torch.ops.aten.index.Tensor:
        return any(index.dtype in (torch.bool, torch.uint8) for index in operands[1:])
    return Tag.dynamic_output_shape in operator.tags


def _written(op: Op) -> list[Tensor]:
    parameters = op.operator._schema.arguments
    given = dict(zip((each.name for each in parameters), op.args, strict=False)) | op.kwargs
    return tensors_in([given.get(each.name) for each in parameters if each.is_write])


def is_plain_tensor(x: Any) -> bool:
    return type(x) in (Tensor, nn.Parameter) and x.is_cpu and x.layout is torch.strided


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def storage_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)
