"""`tw.linear` and `tw.grouped_linear` on a CUDA tensor, on its device and the caller's stream."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
import torch

from tilewright.api.groups import check_alike, checked_biases, checked_sizes, list_of_experts
from tilewright.api.offload import kernel_activations
from tilewright.api.operands import checked_bias, checked_weights, x_formats
from tilewright.errors import Error
from tilewright.formats.arrays import as_array, dense, plain_format
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import E4M3, F32, Array, DType
from tilewright.formats.panels import Panels
from tilewright.formats.quantize import outer_scales
from tilewright.formats.record import Format
from tilewright.formats.torch_tensors import is_cuda_tensor, tensor_as_array
from tilewright.runtime.cuda import driver
from tilewright.runtime.cuda.kernel import Group
from tilewright.runtime.epilogues import choose_epilogue
from tilewright.runtime.gpu_signature import ALIGNMENT
from tilewright.runtime.signature import Linear
from tilewright.targets.catalog import find_target, targets_for
from tilewright.targets.gpu.convention import grouped
from tilewright.targets.nvidia.cuda import CudaRunner, loaded, weights_for
from tilewright.targets.target import Target


def linear(
    x: Any,
    w: Any,
    bias: Any,
    activations: Any,
    out: Any,
    target: object,
    epilogue: object = None,
    out_dtype: object = None,
) -> Any:
    inputs = {"x": x, "w": w, "bias": bias}
    chosen = _checked_target(target, inputs | {"out": out})
    weights, format = _weights(w, "w")
    n, k = weights.shape
    spec = _spec(chosen, x, weights.shape, format, bias, activations, epilogue, out_dtype)
    y = _output(out, (*x.shape[:-1], n), spec.output, inputs)

    call, m = _Call(chosen, spec, x), prod(x.shape[:-1])
    buffers = {"y": y}
    if bias is not None:
        buffers["bias"] = call.bias(bias, [(n,)], partial(checked_bias, n=n, format=format))
    buffers |= call.activations(call.in_packed_order(x.reshape(m, k), weights)) | call.weights(
        weights
    )
    call.kernel(call.addresses(buffers), m, n, k, call.stream)
    return y


def grouped_linear(
    x: Any,
    experts: Any,
    sizes: Any,
    bias: Any,
    activations: Any,
    out: Any,
    target: object,
    epilogue: object,
    out_dtype: object,
) -> Any:
    named = {f"experts[{index}]": each for index, each in enumerate(list_of_experts(experts))}
    inputs = {"x": x, "bias": bias, **named}
    chosen = _checked_target(target, inputs | {"out": out})
    if x.dim() != 2:
        raise Error(f"x must have two dimensions, not shape {tuple(x.shape)}")
    matrices = [_weights(each, what) for what, each in named.items()]
    check_alike([(tuple(w.shape), format) for w, format in matrices])
    (n, k), format = matrices[0][0].shape, matrices[0][1]
    spec = _spec(chosen, x, (n, k), format, bias, activations, epilogue, out_dtype)
    y = _output(out, (len(x), n), spec.output, inputs)

    call = _Call(chosen, grouped(spec, [format for _, format in matrices]), x)
    call.kernel.refuse_capture(call.stream, "the sizes of groups are read on the host")
    counts = checked_sizes(sizes.cpu() if is_cuda_tensor(sizes) else sizes, len(named), len(x))
    if bias is not None:
        check = partial(checked_biases, experts=len(named), n=n, format=format)
        bias = call.bias(bias, [(len(named), n), (n,)], check)
    groups = []
    for index, ((w, _), rows) in enumerate(zip(matrices, counts, strict=True)):
        if rows and n:
            own = {} if bias is None else {"bias": bias[index] if bias.ndim == 2 else bias}
            groups.append(Group(rows, call.addresses(call.weights(w) | own)))
    if groups:
        if any(_order(w) is not None for w, _ in matrices):
            pairs = zip(x.split(counts), matrices, strict=True)
            x = torch.cat([call.in_packed_order(rows, w) for rows, (w, _) in pairs if len(rows)])
        buffers = call.addresses(call.activations(x) | {"y": y})
        call.kernel.run_groups(
            buffers, groups, n, k, call.stream, lambda table: call.upload(table).data_ptr()
        )
    return y


class _Call:
    """Makes the buffers of one launch: each a CUDA tensor, an address, or an array on the host."""

    def __init__(self, target: Target, spec: Linear, x: Any) -> None:
        self._target, self._spec, self._x = target, spec, x
        self.kernel = loaded(target, spec, driver.device(x.get_device()))
        self.stream = torch.cuda.current_stream(x.get_device()).cuda_stream
        # torch reuses a tensor's memory only in the order of its stream: these may go after launch.
        self._tensors: list[Any] = []

    def addresses(self, buffers: Mapping[str, Any]) -> dict[str, Array | int]:
        self._tensors += buffers.values()
        return {name: b.data_ptr() if is_cuda_tensor(b) else b for name, b in buffers.items()}

    def upload(self, array: Array) -> Any:
        """In the order of the stream. The driver has read pageable memory when a copy returns."""
        tensor = self._x.new_empty(array.shape, dtype=_torch_dtype(array.dtype))
        self._tensors.append(tensor.copy_(torch.from_numpy(array), non_blocking=True))
        return tensor

    def in_packed_order(self, x: Any, w: Any) -> Any:
        """With its columns as those of weights with a g_idx are packed."""
        if (order := _order(w)) is None:
            return x
        self.kernel.refuse_capture(self.stream, "the g_idx of its weights is on the host")
        return x.detach().index_select(1, self.upload(order.astype(np.int64)))

    def activations(self, x: Any) -> dict[str, Any]:
        format = self._spec.activations
        if format.is_plain:
            return {"x": _dense(x, format.element)}
        if not format.block_planes:
            return dict(zip(("x", "x_row_scales"), _by_rows(x, format), strict=True))
        # Only the host finds block scales.
        self.kernel.refuse_capture(self.stream, f"{format.name} activations are made on the host")
        on_host = dense(tensor_as_array(x.detach().cpu(), "x"), F32)
        return self._target.convention.activation_buffers(self._spec, on_host)

    def weights(self, w: Any) -> dict[str, Any]:
        if is_cuda_tensor(w):
            return {"w": _dense(w, self._spec.weights.element)}
        return weights_for(self.kernel, self._target, self._spec, w, self.stream)

    def bias(
        self, bias: Any, shapes: Sequence[tuple[int, ...]], check: Callable[[Array], Array]
    ) -> Any:
        """`check` is for one that is on the host, or that cannot be vouched for on the device."""
        if not is_cuda_tensor(bias):
            return check(as_array(bias, "bias"))
        format = self._spec.weights
        is_exact = bias.dtype == torch.int32 if format.is_integer else bias.is_floating_point()
        if is_exact and bias.shape in shapes:
            return _dense(bias, format.accumulator)
        self.kernel.refuse_capture(self.stream, f"a bias of {bias.dtype} is checked on the host")
        return check(tensor_as_array(bias.detach().cpu(), "bias"))


def _order(w: object) -> Array | None:
    return w.order if isinstance(w, Panels) else None


def _checked_target(name: object, operands: Mapping[str, Any]) -> Target:
    target, x = find_target(name), operands["x"]
    if not isinstance(target.runner, CudaRunner):
        raise Error(f"x is on the device {x.device}: move it to the CPU, or name an NVIDIA target")
    for what, value in operands.items():
        if is_cuda_tensor(value) and value.get_device() != x.get_device():
            raise Error(f"x is on {x.device}, but {what} is on {value.device}")
        if is_cuda_tensor(value) and (value.layout != torch.strided or value.is_nested):
            raise Error(f"{what} must be a dense tensor")
    return target


def _spec(
    target: Target,
    x: Any,
    shape: tuple[int, int],
    format: Format,
    bias: object,
    activations: object,
    epilogue: object,
    out_dtype: object,
) -> Linear:
    """For weights of this shape and format."""
    n, k = shape
    if not x.shape or x.shape[-1] != k:
        raise Error(f"w has shape {(n, k)}, so x needs shape (..., {k}), not {tuple(x.shape)}")
    if activations is not None and not isinstance(activations, str):
        raise Error(f"activations must be the name of a format, not {activations!r}")
    given, _, named = x_formats(_dtype_of(x, "x"), format.name, activations)
    read = kernel_activations(target, format, given, named)
    finish = choose_epilogue(epilogue, out_dtype, format.accumulator)
    return Linear(format, read, bias is not None, epilogue=finish)


@cache
def target_for(ordinal: int, dtype: Any, weights: str, activations: str | None) -> str:
    """The newest target that this GPU runs, and that has a kernel for such an x and weights."""
    given, _, named = x_formats(_dtype_of(torch.empty(0, dtype=dtype), "x"), weights, activations)
    device, reasons = driver.device(ordinal), []
    for target in targets_for(device):
        try:
            spec = Linear(
                FORMATS[weights], kernel_activations(target, FORMATS[weights], given, named)
            )
            device.require_shared_memory(
                target.name, target.convention.launch_fields(spec)["shared_memory"]
            )
            return target.name
        except Error as error:
            reasons.append(error)
    raise Error(f"no kernel for the {device.name} takes this layer: {reasons[-1]}")


def _dtype_of(tensor: Any, what: str) -> DType:
    try:
        return np.dtype(str(tensor.dtype).removeprefix("torch."))
    except TypeError:
        raise Error(f"{what} has dtype {tensor.dtype}, which no kernel reads") from None


def _torch_dtype(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


def _weights(w: Any, what: str) -> tuple[Any, Format]:
    if not is_cuda_tensor(w):
        return checked_weights(w, what)
    if w.dim() != 2:
        raise Error(f"{what} must have two dimensions, not shape {tuple(w.shape)}")
    return w, plain_format(np.empty(0, _dtype_of(w, what)), what)


def _dense(tensor: Any, dtype: DType) -> Any:
    """The tensor itself, if the kernel can read it where it is."""
    tensor = tensor.detach().resolve_neg()
    if tensor.dtype == torch.float64:
        tensor = tensor.float()  # as on the host
    tensor = tensor.to(_torch_dtype(dtype)).contiguous()
    return tensor.clone() if tensor.data_ptr() % ALIGNMENT else tensor


def _by_rows(x: Any, format: Format) -> tuple[Any, Any]:
    """The elements and row scales that `tw.quantize` gives, without leaving the device."""
    values, top = _dense(x, F32), format.largest_element
    magnitudes = torch.nn.functional.pad(values.abs().nan_to_num(0, 0), (0, 1))  # K may be 0
    scales = outer_scales(format, magnitudes.amax(1), torch)
    # Finite values saturate. E4M3 has no inf, and some releases of torch would saturate that too.
    beyond = torch.nan if format.element == E4M3 else values
    scaled = torch.where(values.isinf(), beyond, (values / scales[:, None]).clamp(-top, top))
    return scaled.to(_torch_dtype(format.element)), scales


def _output(out: Any, shape: tuple[int, ...], type: DType, inputs: Mapping[str, Any]) -> Any:
    """A new tensor, or `out` if it is fit."""
    dtype = _torch_dtype(type)
    if out is None:
        return inputs["x"].new_empty(shape, dtype=dtype)
    if not is_cuda_tensor(out) or (out.shape, out.dtype) != (shape, dtype):
        raise Error(f"out must be a CUDA tensor of {dtype} and shape {shape}")
    if out.requires_grad or out.is_neg():
        raise Error("out must not require a gradient, or be a negated view")
    if not out.is_contiguous() or out.data_ptr() % ALIGNMENT:
        raise Error(f"out must be contiguous, and aligned to {ALIGNMENT} bytes")
    for what, tensor in inputs.items():
        if is_cuda_tensor(tensor):
            spans = _span(out), _span(tensor)
            if max(each.start for each in spans) < min(each.stop for each in spans):
                raise Error(f"out overlaps {what}")
    return out


def _span(tensor: Any) -> range:
    """From its first byte to its last. torch has no negative strides."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    size = (last + 1) * tensor.itemsize if tensor.numel() else 0
    return range(tensor.data_ptr(), tensor.data_ptr() + size)
