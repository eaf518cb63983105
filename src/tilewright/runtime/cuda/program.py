"""One call of a program on a GPU: its buffers, and its launches in the order of a stream."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tilewright.formats.dtypes import Array
from tilewright.runtime.cuda.driver import DEFAULT_STREAM, Memory, call, uploaded
from tilewright.runtime.cuda.kernel import CudaKernel
from tilewright.runtime.gpu_signature import Launch
from tilewright.runtime.programs.gpu import Arguments, Place


class CudaGpu:
    """A buffer is anything with `data_ptr`, and lives for as long as something refers to it."""

    def __init__(
        self,
        code: CudaKernel,
        stream: int = DEFAULT_STREAM,
        new: Callable[[int], Any] | None = None,
    ) -> None:
        self._code, self._stream, self._new = code, stream, new or partial(Memory, code.device)
        self.multiprocessors = code.device.multiprocessors
        self.buffers: dict[str, Any] = {}

    def upload(self, buffer: str, data: Array) -> None:
        self._code.refuse_capture(self._stream, f"{buffer} is on the host")
        self.buffers[buffer] = uploaded(self._code.device, data)

    def download(self, buffer: str, data: Array) -> None:
        with self._code.device.current():
            call("cuStreamSynchronize", self._stream)
            if data.size:
                call("cuMemcpyDtoH", data.ctypes.data, self.buffers[buffer].data_ptr(), data.size)

    def allocate(self, buffer: str, size: int) -> None:
        self.buffers[buffer] = self._new(size)

    def free(self, buffer: str) -> None:
        del self.buffers[buffer]

    def launch(self, launch: Launch, arguments: Arguments) -> None:
        words = {
            name: self.buffers[each.buffer].data_ptr() + each.offset
            if isinstance(each, Place)
            else each % 2**64
            for name, each in arguments.items()
        }
        with self._code.device.current():
            self._code.enqueue(launch, words, self._stream)
