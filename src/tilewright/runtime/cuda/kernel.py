"""A module of kernels on a GPU, from its PTX and its manifest."""

import ctypes
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tilewright.errors import Error
from tilewright.formats.dtypes import Array
from tilewright.formats.panels import Panels
from tilewright.formats.record import Format
from tilewright.runtime.cuda.driver import (
    DEFAULT_STREAM,
    CudaError,
    Device,
    Memory,
    bindings,
    call,
    uploaded,
)
from tilewright.runtime.gpu_groups import joined, launch_for_groups
from tilewright.runtime.gpu_signature import ALIGNMENT, Launch, TensorMap, launch_for

_resident: weakref.WeakKeyDictionary[Panels, dict[tuple[object, ...], dict[str, Memory]]]
_resident = weakref.WeakKeyDictionary()


class Group(NamedTuple):
    rows: int  # at least 1
    buffers: Mapping[str, Array | int]  # those of its expert, and its bias


class CudaKernel:
    def __init__(self, ptx: str, manifest: Mapping[str, Any], device: Device) -> None:
        device.require(manifest["cpu"])
        self.manifest, self.device = manifest, device
        self._functions: dict[str, Any] = {}
        self._limits: dict[str, int] = {}  # of their shared memory
        with device.current():
            try:
                self._module = call("cuModuleLoadData", ptx.encode() + b"\0")
            except CudaError as error:
                is_old = "PTX_VERSION" in str(error)
                raise CudaError(f"{error}{': update the NVIDIA driver' * is_old}") from None

    def refuse_capture(self, stream: int, reason: str) -> None:
        """Before a copy from the host, which a CUDA graph would not repeat."""
        with self.device.current():
            if stream != DEFAULT_STREAM and call("cuStreamIsCapturing", stream):
                raise Error(f"this call cannot be captured in a CUDA graph: {reason}")

    def resident(
        self, w: Panels, variant: Format, pack: Callable[[], Mapping[str, Array]], stream: int
    ) -> dict[str, int]:
        """The addresses of `w`, packed in this variant. It stays on the device while it lives."""
        copies = _resident.setdefault(w, {})
        key = self.device, self.manifest["target"], self.manifest["activations"], variant
        if key not in copies:  # of two threads that both upload, the first keeps its copy
            self.refuse_capture(
                stream, "its weights are not on the device yet: call it once before"
            )
            copies.setdefault(key, {n: uploaded(self.device, a) for n, a in pack().items()})
        return {name: memory.address for name, memory in copies[key].items()}

    def __call__(
        self,
        buffers: Mapping[str, Array | int],
        m: int,
        n: int,
        k: int,
        stream: int = DEFAULT_STREAM,
    ) -> None:
        """A buffer is an address on the device, or an array that is copied for this call.

        With only addresses, this returns as soon as the launch is queued on the stream.
        """
        launch = launch_for(self.manifest, m, n, k, multiprocessors=self.device.multiprocessors)
        if not all(launch.grid):
            return
        with self.device.current(), ExitStack() as copies:
            self._launch(launch, {**buffers, "m": m, "n": n, "k": k}, stream, copies)

    def run_groups(
        self,
        buffers: Mapping[str, Array | int],
        groups: Sequence[Group],
        n: int,
        k: int,
        stream: int = DEFAULT_STREAM,
        place: Callable[[Array], Array | int] = lambda table: table,
    ) -> None:
        """One launch for all groups. `place` may put the table of row tiles on the device."""
        given: dict[str, Any] = {**buffers, "n": n, "k": k}
        dtypes = {each["name"]: each["dtype"] for each in self.manifest["arguments"]}
        with self.device.current(), ExitStack() as copies:
            offsets = {}
            for name in self.manifest["groups"]["offsets"]:
                # Each expert stays where it is, and the kernel reaches it from the lowest.
                addresses = self._addresses([group.buffers[name] for group in groups], copies)
                given[name] = base = min(addresses) // ALIGNMENT * ALIGNMENT
                size = np.dtype(dtypes[name]).itemsize
                offsets[name] = [(address - base) // size for address in addresses]
            sizes = [group.rows for group in groups]
            launch, table = launch_for_groups(
                self.manifest, sizes, offsets, n, k, self.device.multiprocessors
            )
            given |= {"tile_table": place(table), "row_tiles": len(table)}
            self._launch(launch, given, stream, copies)

    def _addresses(self, buffers: Sequence[Array | int], copies: ExitStack) -> list[int]:
        """Those that are arrays are copied together."""
        arrays = [each for each in buffers if isinstance(each, np.ndarray)]
        found: Iterator[int] = iter(())
        if arrays:
            buffer, starts = joined(arrays)
            copies.callback((memory := uploaded(self.device, buffer)).free)
            found = (memory.address + start * buffer.itemsize for start in starts)
        return [next(found) if isinstance(each, np.ndarray) else each for each in buffers]

    def _launch(
        self, launch: Launch, given: Mapping[str, Any], stream: int, copies: ExitStack
    ) -> None:
        """In the device's context. `copies` frees what is copied for this call."""
        values, outputs = dict[str, int](), []
        for argument in self.manifest["arguments"]:
            value = given[argument["name"]]
            if isinstance(array := value, np.ndarray):
                self.refuse_capture(stream, f"{argument['name']} is on the host")
                is_output = argument["kind"] == "output"
                memory = (
                    Memory(self.device, array.nbytes) if is_output else uploaded(self.device, array)
                )
                copies.callback(memory.free)
                value = memory.address
                outputs += [(array, value)] * is_output
            values[argument["name"]] = value
        self.enqueue(launch, values, stream)
        if any(isinstance(value, np.ndarray) for value in given.values()):
            call("cuStreamSynchronize", stream)
        for array, address in outputs:
            call("cuMemcpyDtoH", array.ctypes.data, address, array.nbytes)

    def enqueue(self, launch: Launch, words: Mapping[str, int], stream: int) -> None:
        """In the device's context. Of each word, the driver reads what its parameter needs."""
        maps = [_encoded(each, words[each.buffer]) for each in launch.tensor_maps]
        types = (ctypes.c_ulonglong,) * len(words) + (None,) * len(maps)  # it knows a map's type
        parameters = (*words.values(), *maps), types
        sizes = *launch.grid, *launch.block, launch.shared_memory
        call("cuLaunchKernel", self._function(launch), *sizes, stream, parameters, 0)

    def _function(self, launch: Launch) -> Any:
        if (size := launch.shared_memory) > self._limits.get(launch.entry, -1):
            self.device.require_shared_memory(self.manifest["target"], size)
            function = call("cuModuleGetFunction", self._module, launch.entry.encode())
            limit = bindings().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            call("cuFuncSetAttribute", function, limit, size)  # without this, it is 48 KiB
            self._functions[launch.entry], self._limits[launch.entry] = function, size
        return self._functions[launch.entry]


@lru_cache(1024)
def _encoded(map: TensorMap, address: int) -> Any:
    """It only describes the memory, so it stays right for whatever later lies at that address."""
    cu, bits = bindings(), 8 * map.element_bytes
    swizzle = f"{map.swizzle}B" if map.swizzle else "NONE"
    sizes = [*(axis.size for axis in map.outer_axes), *map.shape]
    strides = [*(axis.stride for axis in map.outer_axes), map.shape[1] * map.element_bytes]
    return call(
        "cuTensorMapEncodeTiled",
        getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{bits}"),
        len(sizes),
        address,
        [cu.cuuint64_t(size) for size in reversed(sizes)],
        [cu.cuuint64_t(stride) for stride in reversed(strides)],
        [cu.cuuint32_t(size) for size in reversed(map.box)],
        [cu.cuuint32_t(1) for _ in map.box],
        cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
