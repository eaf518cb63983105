"""The arrays of a GGUF file."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUFReader, GGUFValueType, ReaderTensor

from tilewright.checkpoints.tensors import Stored, mapped
from tilewright.files.reading import reading
from tilewright.formats.dtypes import Array


class _Reader(GGUFReader):
    """Steps over the metadata's arrays, which we don't use.

    The library makes objects for each item. That takes seconds for a vocabulary, and never ends if
    a length is damaged.
    """

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        order, data = "<" if self.byte_order == "I" else ">", self.data.data
        item, count = struct.unpack_from(f"{order}IQ", data, orig_offs)
        end = orig_offs + 12
        if count > len(data) - end:
            raise ValueError("an array runs past the end of the file")
        if item == GGUFValueType.STRING:
            length = struct.Struct(f"{order}Q")
            for _ in range(count):
                end += length.size + length.unpack_from(data, end)[0]
        elif item == GGUFValueType.ARRAY:
            for _ in range(count):
                end += self._get_field_parts(end, item)[0]
        else:
            end += count * np.dtype(self.gguf_scalar_to_np[item]).itemsize
        return end - orig_offs, [], [], [GGUFValueType.ARRAY]


def read_gguf(path: Path, file: BinaryIO) -> dict[str, Stored]:
    with reading(path, "GGUF"):
        try:
            reader = _Reader(file)  # type: ignore[arg-type]
        except struct.error:
            raise ValueError("its metadata runs past the end of the file") from None
    swapped, keys = reader.byte_order == "S", dict.fromkeys(reader.fields, "")
    return {tensor.name: _stored(file, tensor, swapped, keys) for tensor in reader.tensors}


def _stored(file: BinaryIO, tensor: ReaderTensor, swapped: bool, keys: dict[str, str]) -> Stored:
    dtype, shape = tensor.tensor_type.name, tuple(tensor.shape.tolist()[::-1])
    count, start, nbytes = tensor.n_elements, tensor.data_offset, tensor.n_bytes

    def read() -> Array:
        array = mapped(file, start, nbytes, dtype, shape)
        if not swapped or not count or GGML_QUANT_SIZES[tensor.tensor_type][0] > 1:
            return array
        words = array.reshape(-1).view(f"u{nbytes // count}").byteswap()
        return np.frombuffer(words, array.dtype).reshape(array.shape)

    return Stored(tensor.name, dtype, shape, nbytes, read, keys, is_gguf=True, is_swapped=swapped)
