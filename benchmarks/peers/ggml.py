"""The ggml that llama-cpp-python builds, through its C interface."""

import ctypes
import sys
import weakref
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache, partial
from importlib.util import find_spec
from itertools import count, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.formats.arrays import allocate
from tilewright.formats.dtypes import F16, F32, U8, Array
from tilewright.targets.cpu.host import host

from peers.contender import Contender, Data, Unavailable

versions: dict[str, str] = {}  # once it is loaded

_TYPE_F32, _TYPE_F16, _TYPE_MXFP4 = 0, 1, 39
# Our formats that hold one of ggml's types exactly, so that both can multiply the same bytes.
SAME_BYTES = {"int4_g32": "Q4_0", "int8_g32": "Q8_0", "q4_k": "Q4_K", "q6_k": "Q6_K"}
_LEVEL_WARN = 3
# Features that our kernels use, as LLVM and as ggml spell them. A fair peer uses them too.
_FEATURES = {
    "avx2": "avx2",
    "avxvnni": "avx_vnni",
    "avx512bw": "avx512",
    "avx512vnni": "avx512_vnni",
    "dotprod": "dotprod",
}


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


_P = c_void_p
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, and then the parameters
    "version": (c_char_p,),
    "log_set": (None, _P, _P),
    **{f"cpu_has_{feature}": (c_int,) for feature in _FEATURES.values()},
    "init": (_P, _InitParams),
    "free": (None, _P),
    "quantize_chunk": (c_size_t, c_int, _P, _P, c_int64, c_int64, c_int64, _P),
    "row_size": (c_size_t, c_int, c_int64),
    "new_tensor_2d": (_P, _P, c_int, c_int64, c_int64),
    "get_data": (_P, _P),
    "mul_mat": (_P, _P, _P, _P),
    "new_graph": (_P, _P),
    "build_forward_expand": (None, _P, _P),
    "threadpool_params_init": (None, _P, c_int),
    "threadpool_new": (_P, _P),
    "backend_cpu_init": (_P,),
    "backend_cpu_reg": (_P,),
    "backend_cpu_buffer_type": (_P,),
    "backend_cpu_set_n_threads": (None, _P, c_int),
    "backend_cpu_set_threadpool": (None, _P, _P),
    "backend_get_device": (_P, _P),
    "backend_reg_get_proc_address": (_P, _P, c_char_p),
    "backend_buft_name": (c_char_p, _P),
    "backend_alloc_ctx_tensors_from_buft": (_P, _P, _P),
    "backend_buffer_free": (None, _P),
    "backend_supports_op": (c_bool, _P, _P),
    "backend_tensor_set": (None, _P, _P, c_size_t, c_size_t),
    "backend_tensor_get": (None, _P, _P, c_size_t, c_size_t),
    "backend_graph_plan_create": (_P, _P, _P),
    "backend_graph_plan_free": (None, _P, _P),
    "backend_graph_plan_compute": (c_int, _P, _P),
}


def log_warnings(level: int, text: bytes, context: object) -> None:
    if level >= _LEVEL_WARN:
        sys.stderr.write(text.decode(errors="replace"))


@cache
def library() -> Any:
    """Its functions without their prefix, and a `backend` of one thread."""
    if (package := find_spec("llama_cpp")) is None or not package.submodule_search_locations:
        raise Unavailable("No module named 'llama_cpp': pip install llama-cpp-python")
    name = "libggml-cpu.dylib" if sys.platform == "darwin" else "libggml-cpu.so"
    g = SimpleNamespace()
    try:
        shared = ctypes.CDLL(str(Path(next(iter(package.submodule_search_locations)), "lib", name)))
        for name, types in _SIGNATURES.items():
            setattr(g, name, ctypes.CFUNCTYPE(*types)((f"ggml_{name}", shared)))
    except (OSError, AttributeError) as error:
        raise Unavailable(f"llama-cpp-python's ggml cannot be used: {error}") from None
    for ours, theirs in _FEATURES.items():
        if (
            f"+{ours}" in host().machine.features.split(",")
            and not getattr(g, f"cpu_has_{theirs}")()
        ):
            raise Unavailable(
                f"this ggml was built without {theirs.upper()}: build llama-cpp-python from source"
            )
    g.log = ctypes.CFUNCTYPE(None, c_int, c_char_p, _P)(log_warnings)
    g.log_set(g.log, None)
    g.backend, params = g.backend_cpu_init(), (c_int64 * 512)()
    g.backend_cpu_set_n_threads(g.backend, 1)
    g.threadpool_params_init(params, 1)
    g.backend_cpu_set_threadpool(g.backend, g.threadpool_new(params))  # or each call makes one
    versions["ggml"] = g.version().decode()
    return g


def f16(data: Data, m: int) -> Contender:
    g, w = library(), data.matrix.astype(F16)
    return _mul_mat(data.x(m), _TYPE_F16, w, w.__getitem__, 1e-3, g.backend_cpu_buffer_type())


def mxfp4(data: Data, m: int) -> Contender:
    """Our own MXFP4 values, interleaved as llama.cpp does when it loads a model."""
    buffer_type, weights = _repacking_buffer_type(), data.weights("mxfp4")
    blocks = mxfp4_blocks(weights)
    return _mul_mat(data.x(m), _TYPE_MXFP4, blocks, data.values("mxfp4"), 2e-2, buffer_type)


def mxfp4_blocks(weights: tw.Weights) -> Array:
    """As [N, blocks, 17] bytes."""
    codes, scales = weights.elements.view(U8).reshape(weights.shape[0], -1, 2, 16), weights.scales
    assert scales is not None
    return np.concatenate([scales.view(U8)[..., None], codes[:, :, 0] | codes[:, :, 1] << 4], 2)


def same_bytes(format: str, data: Data, m: int) -> Contender:
    """Interleaved if ggml can do that for this type and CPU, as llama.cpp would have it."""
    type, blocks = quantized(data, format)
    multiply = partial(_mul_mat, data.x(m), type, blocks, data.values(format), 2e-2)
    try:
        return multiply(_repacking_buffer_type())
    except Unavailable:
        return multiply(library().backend_cpu_buffer_type())


def quantized(data: Data, format: str) -> tuple[int, Array]:
    """ggml's type and blocks for the matrix. From then on, our weights are loaded from those."""
    g = library()
    import gguf

    type = gguf.GGMLQuantizationType[SAME_BYTES[format]]
    if format not in data.blocks:
        if data.k % (size := gguf.GGML_QUANT_SIZES[type][0]):
            raise Unavailable(f"{type.name} needs a K that is a multiple of {size}")
        blocks = data.blocks[format] = allocate((data.n, g.row_size(type, data.k)), U8)
        g.quantize_chunk(type, data.matrix.ctypes.data, blocks.ctypes.data, 0, data.n, data.k, None)
        with TemporaryDirectory() as folder:
            writer = gguf.GGUFWriter(path := Path(folder, "w.gguf"), "llama")
            writer.add_tensor("w", blocks, raw_dtype=type)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
            writer.close()
            data.held[format] = tw.load(path)
    return type, data.blocks[format]


def _repacking_buffer_type() -> int:
    g = library()
    at = g.backend_reg_get_proc_address(g.backend_cpu_reg(), b"ggml_backend_dev_get_extra_bufts")
    extra = ctypes.CFUNCTYPE(POINTER(_P), _P)(at)(g.backend_get_device(g.backend))
    for buffer_type in takewhile(bool, (extra[i] for i in count())):
        if g.backend_buft_name(buffer_type) == b"CPU_REPACK":
            return int(buffer_type)
    raise Unavailable("this ggml was built without repacking")


def _mul_mat(
    x: Array,
    type: int,
    stored: Array,
    values: Callable[[slice], Array],
    tolerance: float,
    buffer_type: int,
) -> Contender:
    g, (m, k), n = library(), x.shape, len(stored)
    for_weights, for_rest = contexts = [g.init(_InitParams(1 << 20, None, True)) for _ in range(2)]
    w, a = g.new_tensor_2d(for_weights, type, k, n), g.new_tensor_2d(for_rest, _TYPE_F32, k, m)
    product, graph = g.mul_mat(for_rest, w, a), g.new_graph(for_rest)
    g.build_forward_expand(graph, product)
    buffers = [
        g.backend_alloc_ctx_tensors_from_buft(for_weights, buffer_type),
        g.backend_alloc_ctx_tensors_from_buft(for_rest, g.backend_cpu_buffer_type()),
    ]
    if not all(buffers) or not g.backend_supports_op(g.backend, product):
        raise Unavailable("ggml has no such kernel for this CPU and shape, or no memory")
    for tensor, array in (w, stored), (a, x):
        g.backend_tensor_set(tensor, array.ctypes.data, 0, array.nbytes)
    # Only the interleaved kernels can get a right result from bytes that have moved.
    start = stored[:8].tobytes()
    if type == _TYPE_MXFP4 and ctypes.string_at(g.get_data(w), len(start)) == start:
        raise Unavailable("ggml did not repack its MXFP4 weights")
    plan = g.backend_graph_plan_create(g.backend, graph)

    def result() -> Array:
        y = allocate((m, n), F32)
        g.backend_tensor_get(product, y.ctypes.data, 0, y.nbytes)
        return y

    def free() -> None:
        g.backend_graph_plan_free(g.backend, plan)
        for buffer, context in zip(buffers, contexts, strict=True):
            g.backend_buffer_free(buffer)
            g.free(context)

    call = partial(g.backend_graph_plan_compute, g.backend, plan)
    weakref.finalize(call, free)  # the contender holds it for as long as it offers `result`
    return Contender(call, x, result, values, lambda error: error < tolerance)
