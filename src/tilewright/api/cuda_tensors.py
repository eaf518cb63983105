"""`tw.linear` on a CUDA tensor, which stays on its device and on the caller's stream."""

from collections.abc import Callable
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
import torch

from tilewright.api.offload import kernel_activations
from tilewright.api.operands import checked_bias, x_formats
from tilewright.errors import Error
from tilewright.formats.arrays import as_array, as_matrix, dense, plain_format
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import E4M3, F32, Array, DType
from tilewright.formats.quantize import outer_scales
from tilewright.formats.record import Format
from tilewright.formats.torch_tensors import is_cuda_tensor, tensor_as_array
from tilewright.formats.weights import Weights, panels_of
from tilewright.runtime.cuda import driver
from tilewright.runtime.gpu_signature import ALIGNMENT, X_NAMES
from tilewright.runtime.signature import Linear
from tilewright.targets.catalog import find_target, targets_for
from tilewright.targets.nvidia.cuda import CudaRunner, loaded, weights_for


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
    chosen, ordinal = find_target(target), x.get_device()
    if not isinstance(chosen.runner, CudaRunner):
        raise Error(f"x is on the device {x.device}: move it to the CPU, or name an NVIDIA target")
    for what, value in (("x", x), ("w", w), ("bias", bias), ("out", out)):
        if is_cuda_tensor(value) and value.get_device() != ordinal:
            raise Error(f"x is on {x.device}, but {what} is on {value.device}")
        if is_cuda_tensor(value) and (value.layout != torch.strided or value.is_nested):
            raise Error(f"{what} must be a dense tensor")
    weights, format = _weights(w)
    n, k = weights.shape
    if not x.shape or x.shape[-1] != k:
        raise Error(f"w has shape {(n, k)}, so x needs shape (..., {k}), not {tuple(x.shape)}")
    if activations is not None and not isinstance(activations, str):
        raise Error(f"activations must be the name of a format, not {activations!r}")
    given, _, named = x_formats(_dtype_of(x, "x"), format.name, activations)
    spec = Linear(format, kernel_activations(chosen, format, given, named), bias is not None)
    shape, m = (*x.shape[:-1], n), prod(x.shape[:-1])
    inputs = {"x": x, "w": w, "bias": bias}
    y = _result(x, shape, format) if out is None else _checked_out(out, shape, format, inputs)

    kernel = loaded(chosen, spec, driver.device(ordinal))
    buffers: dict[str, Any] = {"y": y}
    stream = torch.cuda.current_stream(ordinal).cuda_stream
    if bias is not None:
        buffers["bias"] = _bias(bias, n, format, partial(kernel.refuse_capture, stream))
    if spec.activations.is_plain:
        buffers["x"] = _dense(x, spec.activations.element)
    elif spec.activations.block_planes:  # only the host finds block scales
        kernel.refuse_capture(stream, f"{spec.activations.name} activations are made on the host")
        on_host = dense(tensor_as_array(x.detach().cpu(), "x"), F32).reshape(m, k)
        buffers |= chosen.convention.activation_buffers(spec, on_host)
    else:
        buffers[X_NAMES[0]], buffers[X_NAMES[2]] = _by_rows(x.reshape(m, k), spec.activations)
    if is_cuda_tensor(w):
        buffers["w"] = _dense(w, format.element)
    else:
        buffers |= weights_for(kernel, chosen, spec, weights, stream)
    # torch reuses a tensor's memory only in the order of its stream, so these may go after launch.
    addresses = {name: b.data_ptr() if is_cuda_tensor(b) else b for name, b in buffers.items()}
    kernel(addresses, m, n, k, stream)
    return y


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


def _weights(w: Any) -> tuple[Any, Format]:
    if isinstance(w, Weights):
        return panels_of(w), panels_of(w).format
    if not is_cuda_tensor(w):
        return (matrix := as_matrix(w, "w")), plain_format(matrix, "w")
    if w.dim() != 2:
        raise Error(f"w must have two dimensions, not shape {tuple(w.shape)}")
    return w, plain_format(np.empty(0, _dtype_of(w, "w")), "w")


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


def _bias(bias: Any, n: int, format: Format, refuse_capture: Callable[[str], None]) -> Any:
    if not is_cuda_tensor(bias):
        return checked_bias(as_array(bias, "bias"), n, format)
    is_exact = bias.dtype == torch.int32 if format.is_integer else bias.is_floating_point()
    if is_exact and bias.shape == (n,):
        return _dense(bias, format.accumulator)
    refuse_capture(f"a bias of {bias.dtype} is checked on the host")
    values: Array = tensor_as_array(bias.detach().cpu(), "bias")
    return checked_bias(values, n, format)


def _result(x: Any, shape: tuple[int, ...], format: Format) -> Any:
    return x.new_empty(shape, dtype=_torch_dtype(format.accumulator))


def _checked_out(out: Any, shape: tuple[int, ...], format: Format, inputs: dict[str, Any]) -> Any:
    dtype = _torch_dtype(format.accumulator)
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
