"""Running a kernel with every buffer against a page that cannot be touched."""

import ctypes
import mmap

import numpy as np

from tilewright.runtime.loader import LoadedObject

FILLER = 0xFF  # NaN in float32, so that reading it spoils a result
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def junk(dtype, *shape):
    return np.full(shape, -1, f"i{dtype.itemsize}").view(dtype)


class Guarded:
    """A copy of an array that ends at a guard page, or starts at one."""

    def __init__(self, array, at_end, writable=False):
        page = mmap.PAGESIZE
        size = array.nbytes + -array.nbytes % page
        memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
        memory[:] = FILLER
        start = page + (size - array.nbytes if at_end else 0)
        stop = start + array.nbytes
        self.address = memory.ctypes.data + start
        self.array = memory[start:stop].view(array.dtype).reshape(array.shape)
        self.array[...] = array
        self.margins = memory[page:start], memory[stop : page + size]
        access = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
        assert _mprotect(memory.ctypes.data, len(memory), 0) == 0
        assert _mprotect(memory.ctypes.data + page, size, access) == 0


class GuardedKernel:
    def __init__(self, spec, target):
        self.spec = spec
        self.code = LoadedObject(target.object(spec), spec.name, None)
        types = (ctypes.c_void_p if a.is_buffer else ctypes.c_int64 for a in spec.arguments())
        self.function = ctypes.CFUNCTYPE(None, *types)(self.code.entry_address)

    def __call__(self, inputs, m, n, k, threads=1, at_end=True):
        spec = self.spec
        buffers = {name: Guarded(array, at_end) for name, array in inputs.items()}
        buffers["y"] = Guarded(junk(spec.output, m, n), at_end, writable=True)
        for thread in range(threads):
            workspace = junk(spec.workspace, spec.workspace_elements)
            buffers["workspace"] = Guarded(workspace, at_end, writable=True)
            values = {name: buffer.address for name, buffer in buffers.items()}
            values.update(m=m, n=n, k=k, thread=thread, threads=threads)
            self.function(*(values[argument.name] for argument in spec.arguments()))
        for buffer in buffers.values():
            assert all((margin == FILLER).all() for margin in buffer.margins)
        return buffers["y"].array.copy()
