"""Calling a program that was compiled for a GPU: through NVIDIA's driver, or in the emulator."""

import json
import sys
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp, VectorType

from tilewright.api.calls.call import Call, packed
from tilewright.api.calls.parameters import Parameter, Port, as_bytes
from tilewright.api.lowering import through_llvm
from tilewright.dialects.func import FuncOp
from tilewright.errors import Error
from tilewright.formats.arrays import allocate
from tilewright.formats.dtypes import Array
from tilewright.formats.float_mode import default_float_mode
from tilewright.formats.torch_tensors import is_cuda_tensor
from tilewright.ir.diagnostics import IRError
from tilewright.runtime.cuda import driver
from tilewright.runtime.cuda.kernel import CudaKernel
from tilewright.runtime.cuda.program import CudaGpu
from tilewright.runtime.gpu_signature import ALIGNMENT
from tilewright.runtime.programs.gpu import run_steps
from tilewright.runtime.programs.sizes import Sizes
from tilewright.targets import program_interface
from tilewright.targets.compilation import Compilation
from tilewright.targets.program_emulation import EmulatedGpu
from tilewright.targets.target import Target


class _GpuCall(Call):
    needs_dense = True

    def describe(self, manifest: Mapping[str, Any]) -> None:
        if any(isinstance(each.type, VectorType) for each in (*self.parameters, *self.results)):
            raise IRError(self.function, "Python cannot pass vectors to a GPU: use memrefs")
        self.manifest, self.plan = manifest, program_interface.plan_of(manifest, self.function)

    @abstractmethod
    def new_gpu(self) -> Any: ...

    @default_float_mode()
    def run(self, arrays: Sequence[Array], threads: int | None) -> list[Any]:
        sizes, gpu = self.checked_sizes(arrays), self.new_gpu()
        try:
            self.launch_all(gpu, arrays, sizes)
            found = zip(self.results, self.plan["results"], strict=True)
            return [_fetched(gpu, port, result, sizes) for port, result in found]
        finally:
            gpu.buffers.clear()

    def launch_all(self, gpu: Any, arrays: Sequence[Any], sizes: Sizes) -> None:
        """Those that are NumPy's go to the device first, and come back if they may change."""
        pairs = zip(self.parameters, arrays, strict=True)
        copied = [
            (p, as_bytes(a)) for p, a in pairs if isinstance(a, np.ndarray) and not p.is_number
        ]
        for each, data in copied:
            gpu.upload(each.name, data)
        run_steps(self.plan["steps"], self.manifest.get("linears", ()), sizes, gpu)
        for each, data in copied:
            if each.may_change:
                gpu.download(each.name, data)


def _fetched(gpu: Any, port: Port, result: Mapping[str, Any], sizes: Sizes) -> Any:
    if "value" in result:
        return port.finished(np.array([sizes[result["value"]]], np.int64).view(port.dtype)[0, ...])
    array = allocate((*sizes.of(result["shape"]), *port.shape[len(result["shape"]) :]), port.dtype)
    gpu.download(result["buffer"], as_bytes(array))
    return port.finished(array)


class EmulatedGpuCall(_GpuCall):
    def __init__(self, function: FuncOp, module: Callable[[], ModuleOp], target: Target) -> None:
        super().__init__(function, module, target)
        self.lowered = Compilation(module(), target, entry=self.name, is_emulated=True).lower()
        self.lowered.code()  # refuses what cannot be compiled
        self.describe(json.loads(program_interface.manifest(self.lowered)))

    def new_gpu(self) -> Any:
        return EmulatedGpu(self.lowered)


class CudaCall(_GpuCall):
    def __init__(self, function: FuncOp, module: Callable[[], ModuleOp], target: Target) -> None:
        super().__init__(function, module, target)
        manifest, ptx = self.cached(self._compile)
        self.describe(manifest)
        self._ptx, self._loaded = ptx.decode(), dict[driver.Device, CudaKernel]()

    def _compile(self) -> tuple[object, bytes]:
        lowered = Compilation(self.module(), self.target, entry=self.name).lower()
        emit, code = self.target.machine.assembly, lowered.code()
        ptx = through_llvm(emit, code, lowered.module, self.target, lowered.kernel_code())
        return json.loads(program_interface.manifest(lowered)), ptx.encode()

    def _code(self, device: driver.Device) -> CudaKernel:
        if device not in self._loaded:
            self._loaded[device] = CudaKernel(self._ptx, self.manifest, device)
        return self._loaded[device]

    def new_gpu(self) -> CudaGpu:
        return CudaGpu(self._code(driver.current_device()))

    def __call__(self, args: Sequence[Any], threads: int | None) -> Any:
        """A CUDA tensor chooses the device and torch's stream, and the results stay there."""
        if (first := next(filter(is_cuda_tensor, args), None)) is None:
            return super().__call__(args, threads)
        self.check_count(args)
        torch, changed = sys.modules["torch"], list[tuple[Parameter, Array, Array]]()
        pairs = list(zip(self.parameters, args, strict=True))
        values: list[Any] = [
            _on_device(each, given, first)
            if is_cuda_tensor(given)
            else each.convert(given, changed, is_dense=True)
            for each, given in pairs
        ]
        sizes, ordinal = self.checked_sizes(values), first.get_device()
        dtypes = [None if each.is_number else _torch_dtype(each) for each in self.results]
        gpu = CudaGpu(
            self._code(driver.device(ordinal)),
            torch.cuda.current_stream(ordinal).cuda_stream,
            lambda size: first.new_empty((size,), dtype=torch.uint8),
        )
        gpu.buffers |= {
            p.name: v for p, v in zip(self.parameters, values, strict=True) if is_cuda_tensor(v)
        }
        self.launch_all(gpu, values, sizes)
        for (each, given), value in zip(pairs, values, strict=True):
            if each.may_change and is_cuda_tensor(given) and value.data_ptr() != given.data_ptr():
                given.detach().copy_(value)
        for each, copy, array in changed:
            each.bring_back(copy, array)
        results = []
        for port, dtype, result in zip(self.results, dtypes, self.plan["results"], strict=True):
            if is_cuda_tensor(buffer := gpu.buffers.get(result.get("buffer"))):
                results.append(buffer.view(dtype).reshape(sizes.of(result["shape"])))  # type: ignore[union-attr]
            else:
                results.append(_fetched(gpu, port, result, sizes))
        return packed(results)


def _torch_dtype(port: Port) -> Any:
    dtype = getattr(sys.modules["torch"], port.dtype.name, None)
    if dtype is None or not (port.kind.fills_bytes or port.kind.bits == 1):
        raise Error(
            f"{port.what} holds {port.kind.type}, for which torch has no dtype: pass NumPy arrays"
        )
    return dtype


def _on_device(parameter: Parameter, tensor: Any, first: Any) -> Any:
    """Dense and aligned."""
    torch, what, dtype = sys.modules["torch"], parameter.what, _torch_dtype(parameter)
    if tensor.get_device() != first.get_device():
        raise Error(f"{what} is on {tensor.device}, but another is on {first.device}")
    if parameter.is_number or tensor.layout != torch.strided or tensor.is_nested:
        raise Error(
            f"{what} must be {'a number on the host' if parameter.is_number else 'a dense tensor'}"
        )
    is_rounded = parameter.kind.is_float and tensor.is_floating_point() and not parameter.is_memory
    is_unsigned = str(tensor.dtype) == f"torch.u{parameter.dtype.name}"
    if tensor.dtype != dtype and not (is_rounded or is_unsigned):
        raise Error(
            f"{what} holds {parameter.kind.type}, so it needs dtype {dtype}, not {tensor.dtype}"
        )
    parameter.check_dense(tuple(tensor.shape))
    tensor = tensor.detach().resolve_neg()
    tensor = (tensor.to(dtype) if is_rounded else tensor).contiguous()
    return tensor.clone() if tensor.data_ptr() % ALIGNMENT else tensor
