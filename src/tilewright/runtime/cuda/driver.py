"""The CUDA driver: checked calls, devices and their memory."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from tilewright.errors import Error
from tilewright.formats.dtypes import Array

DEFAULT_STREAM = 0
OR_EMULATE = ". Otherwise use emulate=True, or --emulate"


class CudaError(Error):
    """The driver refused a call."""


@cache
def bindings() -> Any:
    """`cuda.bindings.driver`, initialized."""
    try:
        module = import_module("cuda.bindings.driver")
    except ImportError:
        reason = "running on an NVIDIA GPU needs cuda-bindings: pip install cuda-bindings"
        raise Error(f"{reason}{OR_EMULATE}") from None
    try:
        (status,) = module.cuInit(0)
    except (RuntimeError, OSError):
        raise Error(f"this machine has no NVIDIA driver: install one{OR_EMULATE}") from None
    if status != module.CUresult.CUDA_SUCCESS:
        raise Error(
            f"this machine has no usable NVIDIA GPU ({status.name}): check its driver{OR_EMULATE}"
        )
    return module


def call(name: str, *arguments: object) -> Any:
    """Call a function of the driver, check its status, and give its result if it has one."""
    status, *results = getattr(bindings(), name)(*arguments)
    if status:
        raise CudaError(f"{name} failed with {status.name}")
    return results[0] if results else None


class Device:
    """One GPU, through its primary context, which torch and the CUDA runtime use too."""

    def __init__(self, ordinal: int) -> None:
        handle, names = call("cuDeviceGet", ordinal), bindings().CUdevice_attribute

        def attribute(name: str) -> int:
            key = getattr(names, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(call("cuDeviceGetAttribute", key, handle))

        self.name: str = call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode()
        self.capability = tuple(attribute(f"COMPUTE_CAPABILITY_{n}") for n in ("MAJOR", "MINOR"))
        self.shared_memory = attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.multiprocessors = attribute("MULTIPROCESSOR_COUNT")
        self._context = call("cuDevicePrimaryCtxRetain", handle)  # kept until the process ends

    def runs(self, chip: str) -> bool:
        """The driver compiles PTX for its chip and for any later one, unless it ends in `a`."""
        needed = _capability(chip)
        return self.capability == needed if chip.endswith("a") else self.capability >= needed

    def require(self, chip: str, advice: str = OR_EMULATE) -> None:
        own = "the {} is sm_{}{}".format(self.name, *self.capability)
        if self.capability < _capability(chip):
            raise Error(f"{own}, too old for {chip} kernels: use a newer GPU{advice}")
        if not self.runs(chip):
            raise Error(f"{own}, and {chip} kernels run only on {chip[:-1]}: use sm_80{advice}")

    def require_shared_memory(self, target: str, size: int) -> None:
        if size > self.shared_memory:
            raise Error(
                f"this {target} kernel needs {size} bytes of shared memory, "
                f"and the {self.name} has {self.shared_memory}"
            )

    @contextmanager
    def current(self) -> Iterator[None]:
        """In this thread, which afterwards has its own context back."""
        call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            call("cuCtxPopCurrent")


def _capability(chip: str) -> tuple[int, int]:
    return divmod(int(chip.removeprefix("sm_").removesuffix("a")), 10)


@cache
def device(ordinal: int) -> Device:
    return Device(ordinal)


def current_device() -> Device:
    """The device of this thread's context, or else device 0."""
    return device(int(call("cuCtxGetDevice")) if int(call("cuCtxGetCurrent")) else 0)


class Memory:
    """Bytes on a device, which last until `free` is called or nothing refers to them."""

    def __init__(self, on: Device, size: int) -> None:
        with on.current():
            self.address = int(call("cuMemAlloc", max(size, 1)))  # the driver refuses 0
        self._finalizer = weakref.finalize(self, _free, on, self.address, os.getpid())
        self._finalizer.atexit = False  # by then the driver may be gone, and it frees everything

    def data_ptr(self) -> int:
        """As a torch tensor's."""
        return self.address

    def free(self) -> None:
        self._finalizer()


def _free(on: Device, address: int, process: int) -> None:
    if os.getpid() == process:  # a forked child has no context
        with on.current():
            call("cuCtxSynchronize")  # a kernel on any stream may still read it
            call("cuMemFree", address)


def uploaded(on: Device, array: Array) -> Memory:
    """A copy that any stream may read at once."""
    memory, dense = Memory(on, array.nbytes), np.ascontiguousarray(array)
    if dense.nbytes:
        with on.current():
            call("cuMemcpyHtoD", memory.address, dense.ctypes.data, dense.nbytes)
            # A copy from pageable memory may return before it has arrived.
            call("cuStreamSynchronize", DEFAULT_STREAM)
    return memory
