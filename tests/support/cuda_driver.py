"""A stand-in for libcuda under the real cuda-bindings, which runs launches in the interpreter.

So the bindings convert every argument as they would for a GPU. Each function holds its arguments
and the state to what cuda.h asks of them. Device memory is host memory.
"""

import ctypes
import ctypes.util
import re
import threading
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_void_p as pointer
from dataclasses import replace
from functools import cache
from itertools import count
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import tilewright as tw
from tilewright.formats.arrays import allocate
from tilewright.ir.types import bits_of
from tilewright.runtime.cuda import driver
from tilewright.runtime.cuda.kernel import _encoded
from tilewright.runtime.gpu_groups import joined
from tilewright.runtime.gpu_signature import Launch, TensorMap, expert_arguments
from tilewright.targets import emulation
from tilewright.targets.nvidia import cuda
from tilewright.targets.target import lowered_entry

from support.oracles import missing, run

NO_DEVICE, OUT_OF_MEMORY, UNKNOWN = 100, 2, 999
CONTEXT = 0xC0

_LIBRARY = """
void *(*find)(const char *);
int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *status) {
    *function = find(name);
    return 0;
}
"""
_SIGNATURES = {
    "cuInit": [c_uint],
    "cuDeviceGet": [pointer, c_int],
    "cuDeviceGetName": [pointer, c_int, c_int],
    "cuDeviceGetAttribute": [pointer, c_int, c_int],
    "cuDevicePrimaryCtxRetain": [pointer, c_int],
    "cuCtxPushCurrent": [pointer],
    "cuCtxPopCurrent": [pointer],
    "cuCtxSetCurrent": [pointer],
    "cuCtxGetCurrent": [pointer],
    "cuCtxGetDevice": [pointer],
    "cuCtxSynchronize": [],
    "cuStreamSynchronize": [pointer],
    "cuStreamIsCapturing": [pointer, pointer],
    "cuTensorMapEncodeTiled": [pointer, c_int, c_uint, *[pointer] * 5, *[c_int] * 4],
    "cuMemAlloc": [pointer, c_size_t],
    "cuMemFree": [pointer],
    "cuMemcpyHtoD": [pointer, pointer, c_size_t],
    "cuMemcpyDtoH": [pointer, pointer, c_size_t],
    "cuModuleLoadData": [pointer, c_char_p],
    "cuModuleGetFunction": [pointer, pointer, c_char_p],
    "cuFuncSetAttribute": [pointer, c_int, c_int],
    "cuLaunchKernel": [pointer, *[c_uint] * 7, pointer, ctypes.POINTER(pointer), pointer],
}
_installed = []


def _put(address, value, type=pointer):
    type.from_address(address).value = value


class Driver:
    """`failing` maps a function's name to the status that it gives."""

    def __init__(self, capability=(9, 0), shared_memory=227 << 10):
        self.attributes = {75: capability[0], 76: capability[1], 97: shared_memory, 16: 3}
        self.calls, self.launches, self.faults, self.failing = [], [], [], {}
        self.memory, self.borrowed, self.kernels = {}, {}, {}
        self._objects, self._handles, self._limits = {}, count(1), {}
        self._local, self._busy, self.capturing = threading.local(), set(), set()

    @property
    def contexts(self):
        return self._local.__dict__.setdefault("contexts", [])

    def expect(self, kernel, *, grouped=False):
        """Say which kernel's IR stands for its PTX."""
        kernel = tw.Kernel(replace(kernel._spec, is_grouped=grouped), kernel._target)
        self.kernels[cuda.ptx_of(kernel._target, kernel._spec)] = kernel

    def answer(self, name, *arguments):
        self.calls.append(name)
        if name in self.failing:
            return self.failing[name]
        try:
            if name.startswith(
                ("cuMem", "cuModule", "cuFunc", "cuLaunch", "cuStream", "cuCtxSync")
            ):
                assert self.contexts[-1:] == [CONTEXT], "no context is current"
            getattr(self, name)(*arguments)
        except BaseException as fault:
            self.faults.append(f"{name}: {fault!r}")
            return UNKNOWN
        return 0

    def _new(self, address, value):
        self._objects[handle := next(self._handles)] = value
        _put(address, handle)

    def _bytes(self, address):
        """From there to the end of its allocation."""
        for start, data in (self.memory | self.borrowed).items():
            if start <= address < start + len(data):
                return data[address - start :]
        raise AssertionError(f"{address:#x} is not on the device")

    def _array(self, address, dtype):
        data = self._bytes(address)
        return data[: len(data) - len(data) % dtype.itemsize].view(dtype)

    def _gather_experts(self, spec, addresses, values):
        """The interpreter needs one array for each argument, so copy what the table points to."""
        arguments, rows = expert_arguments(spec), values["row_tiles"]
        table = values["tile_table"][: rows * (2 + len(arguments))].reshape(rows, -1).copy()
        for column, (name, dtype) in enumerate(((a.name, a.dtype) for a in arguments), start=2):
            offsets, numbers = np.unique(table[:, column], return_inverse=True)
            starts = [addresses[name] + int(offset) * dtype.itemsize for offset in offsets]
            assert name == "bias" or not any(start % 16 for start in starts)
            values[name], moved = joined([self._array(start, dtype) for start in starts])
            table[:, column] = np.array(moved)[numbers]
        values["tile_table"] = table

    def cuInit(self, flags):
        assert flags == 0

    def cuDeviceGet(self, device, ordinal):
        _put(device, ordinal, c_int)

    def cuDeviceGetName(self, name, size, device):
        ctypes.memmove(name, b"Mock GPU\0", min(size, 9))

    def cuDeviceGetAttribute(self, value, attribute, device):
        _put(value, self.attributes[attribute], c_int)

    def cuDevicePrimaryCtxRetain(self, context, device):
        _put(context, CONTEXT)

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    def cuCtxSetCurrent(self, context):
        self.contexts[-1:] = [context]

    def cuCtxPopCurrent(self, context):
        _put(context, self.contexts.pop())

    def cuCtxGetCurrent(self, context):
        _put(context, self.contexts[-1] if self.contexts else 0)

    def cuCtxGetDevice(self, device):
        assert self.contexts
        _put(device, 0, c_int)

    def cuCtxSynchronize(self):
        self._busy.clear()

    def cuStreamSynchronize(self, stream):
        assert not self.capturing
        self._busy -= {("launch", stream), ("copy", stream)}

    def cuStreamIsCapturing(self, stream, status):
        _put(status, int(stream in self.capturing), c_int)

    def cuTensorMapEncodeTiled(self, map, type, rank, address, sizes, pitch, box, steps, *modes):
        """The map's first word numbers what it was made from."""
        (sizes, pitch), (box, steps) = (
            [(word * count).from_address(at)[::-1] for at, count in arrays]
            for word, arrays in [
                (ctypes.c_uint64, [(sizes, rank), (pitch, rank - 1)]),
                (c_uint, [(box, rank), (steps, rank)]),
            ]
        )
        interleave, swizzle, _, fill = modes
        size = {0: 1, 1: 2, 2: 4}[type]
        assert (pitch[-1], steps, interleave, fill) == (sizes[-1] * size, [1] * rank, 0, 0)
        shape, outer = tuple(sizes[-2:]), tuple(zip(sizes[:-2], pitch[:-1], strict=True))
        self._new(map, (address, size, shape, tuple(box), swizzle and 16 << swizzle, outer))

    def cuMemAlloc(self, address, size):
        assert size > 0 and not self.capturing
        data = allocate((size,), np.dtype(np.uint8))
        data[:] = 0xFF
        self.memory[data.ctypes.data] = data
        _put(address, data.ctypes.data)

    def cuMemFree(self, address):
        assert not self._busy, "a stream may still use this memory"
        del self.memory[address]

    def cuMemcpyHtoD(self, target, source, size):
        assert size <= len(self._bytes(target))
        ctypes.memmove(target, source, size)
        self._busy.add(("copy", None))

    def cuMemcpyDtoH(self, target, source, size):
        assert size <= len(self._bytes(source))
        assert all(stream is None for _, stream in self._busy), "another stream may still write"
        ctypes.memmove(target, source, size)
        self._busy.clear()

    def cuModuleLoadData(self, module, image):
        self._new(module, image.decode())

    def cuModuleGetFunction(self, function, module, name):
        assert f".entry {name.decode()}(" in self._objects[module]
        self._new(function, (self._objects[module], name.decode()))

    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute == 8 and value <= self.attributes[97]
        self._limits[function] = value

    def cuLaunchKernel(self, function, *rest):
        *sizes, shared_memory, stream, parameters, extra = rest
        (ptx, entry), grid, block = self._objects[function], tuple(sizes[:3]), tuple(sizes[3:])
        assert extra is None and min(sizes) > 0
        assert shared_memory <= self._limits.get(function, 48 << 10)
        assert stream is None or ("copy", None) not in self._busy, "a copy may not have arrived"
        declared, bounds = re.search(
            rf"entry {entry}\((.*?)\)\s*.maxntid (.*?)\n", ptx, re.S
        ).groups()
        assert block == tuple(map(int, bounds.split(",")))
        words = re.findall(r"\.param \.(\w+)", declared)
        words, map_count = [w for w in words if w != "align"], words.count("align")
        assert set(words) == {"u64"} and declared.count(".align 64 .b8") == map_count

        kernel = self.kernels[ptx]
        target, spec, given, values = kernel._target, kernel._spec, {}, {}
        for index, (_, wanted) in enumerate(
            zip(words, target.convention.arguments(spec), strict=True)
        ):
            value = ctypes.c_uint64.from_address(parameters[index]).value
            given[wanted.name] = values[wanted.name] = value
            if wanted.is_buffer:
                assert value % 16 == 0
                values[wanted.name] = self._array(value, wanted.dtype)
        if spec.is_grouped:
            self._gather_experts(spec, given, values)
        names = {value: name for name, value in given.items()}
        encoded = (
            self._objects[ctypes.c_uint64.from_address(parameters[len(words) + index]).value]
            for index in range(map_count)
        )
        maps = tuple(TensorMap(names[address], *rest) for address, *rest in encoded)
        how = Launch(entry, grid, block, shared_memory, maps)
        body = lowered_entry(target, spec, entry)
        for each, parameter in zip(maps, body.body.block.args[len(words) :], strict=True):
            type = parameter.type
            assert (each.box, each.swizzle or 16) == (type.box, type.swizzle_bytes)
            assert 8 * each.element_bytes == bits_of(type.tensor)
        emulation.launch(body, [*values.values()], how, numerics=target.convention.numerics)
        self.launches.append((entry, stream, ctypes.c_uint64.from_address(parameters[0]).value))
        self._busy.add(("launch", stream))


@cache
def _library():
    """It stays loaded. While no `Driver` is installed, it says that there is no GPU."""
    if ctypes.util.find_library("cuda"):
        pytest.skip("this machine has a real NVIDIA driver")
    try:
        import cuda.bindings.driver  # noqa: F401
    except ImportError:
        missing("cuda-bindings")

    def exported(name):
        def function(*arguments):
            return _installed[-1].answer(name, *arguments) if _installed else NO_DEVICE

        return ctypes.CFUNCTYPE(c_int, *_SIGNATURES[name])(function)

    functions = {name.encode(): exported(name) for name in _SIGNATURES}
    find = ctypes.CFUNCTYPE(pointer, c_char_p)(
        lambda name: ctypes.cast(functions.get(name), pointer).value
    )
    with TemporaryDirectory() as folder:
        path = f"{folder}/libcuda.so.1"
        run(
            "cc",
            "-shared",
            "-fPIC",
            "-Wl,-soname,libcuda.so.1",
            "-o",
            path,
            "-xc",
            "-",
            stdin=_LIBRARY,
        )
        library = ctypes.CDLL(path)
    pointer.in_dll(library, "find").value = ctypes.cast(find, pointer).value
    return library, find


@contextmanager
def installed(**properties):
    _library()
    _installed.append(mock := Driver(**properties))
    try:
        yield mock
    finally:
        # Each holds handles, which mean nothing to the next stand-in.
        for cached in (driver.bindings, driver.device, cuda.loaded, _encoded):
            cached.cache_clear()
        _installed.pop()
    assert not mock.faults


def require_gpu(chip):
    """Skips even in CI, which has none."""
    try:
        driver.current_device().require(chip)
    except tw.Error as error:
        pytest.skip(str(error))
