"""Other libraries' matrix products, each on one thread, with weights prepared beforehand."""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from tilewright.formats.arrays import allocate, dense, row_chunks
from tilewright.formats.dtypes import F32, I32, U8, Array

from peers import ggml
from peers.contender import Contender, Data, Unavailable

NUMPY = ("NumPy f32", "NumPy f32, w as [K, N]")
TORCH = ("torch f32", "torch bf16")
GGML_F16 = ("ggml F16",)
FOUR_BIT = ("onnxruntime MatMulNBits", "ggml MXFP4", "OpenVINO i4", "OpenVINO u4")
EIGHT_BIT = ("onnxruntime MatMulInteger",)
MIXED_SIGNS = ("oneDNN int8",)

_BLOCK = 32  # as in MXFP4


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise Unavailable(f"{error}: pip install '.[bench]' in a clone") from None


def versions() -> dict[str, str]:
    """Of the peers that have run."""
    loaded = (sys.modules.get(name) for name in ("numpy", "torch", "onnxruntime", "openvino"))
    return {module.__name__: str(module.__version__) for module in loaded if module} | ggml.versions


def _numpy(data: Data, m: int, *, transposed: bool) -> Contender:
    x, y = data.x(m), allocate((m, data.n), F32)
    b = dense(data.matrix.T, F32) if transposed else data.matrix.T
    call = partial(np.matmul, x, b, out=y)
    return Contender(call, x, lambda: y, data.matrix.__getitem__, lambda error: error < 1e-5)


def _torch(data: Data, m: int, *, dtype: str, tolerance: float) -> Contender:
    torch = _library("torch")
    torch.set_num_threads(1)
    x, type = data.x(m), getattr(torch, dtype)
    a, w = (torch.from_numpy(array).to(type) for array in (x, data.matrix))
    y = torch.zeros(m, data.n, dtype=type)
    return Contender(
        partial(torch.mm, a, w.T, out=y),
        x,
        lambda: y.float().numpy(),
        lambda rows: w[rows].float().numpy(),
        lambda error: error < tolerance,
    )


def _int4(data: Data) -> tuple[Array, Array, Callable[[slice], Array]]:
    """Symmetric weights: their codes, their scales, which f16 can hold, and their values."""
    n, k = data.n, data.k
    packed, scales = allocate((n, k // _BLOCK, _BLOCK // 2), U8), allocate((n, k // _BLOCK), F32)
    for rows in row_chunks((n, k)):
        blocks = data.matrix[rows].reshape(-1, k // _BLOCK, _BLOCK)
        scales[rows] = np.abs(blocks).max(axis=2).astype(np.float16) / 7
        codes = (blocks / scales[rows, :, None] + 8.5).astype(U8)
        packed[rows] = codes[..., ::2] | codes[..., 1::2] << 4

    def values(rows: slice) -> Array:
        codes = np.stack([packed[rows] & 15, packed[rows] >> 4], axis=-1).astype(F32) - 8
        values: Array = (codes * scales[rows, :, None, None]).reshape(-1, k)
        return values

    return packed, scales, values


def _openvino(data: Data, m: int, *, is_signed: bool) -> Contender:
    """The pattern for which it keeps weights packed, and quantizes x to int8 in groups."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # so it sends none
    ov, op = _library("openvino"), _library("openvino.opset13")
    (n, k), (packed, scales, values) = (data.n, data.k), _int4(data)

    def nibbles(bytes: Array | int, *shape: int) -> Any:
        tensor = ov.Tensor(ov.Type.i4 if is_signed else ov.Type.u4, [n, k // _BLOCK, *shape])
        tensor.data.view(U8)[:] = bytes
        return op.convert(op.constant(tensor), "f16")

    centred = nibbles(packed.reshape(-1) ^ 0x88 * is_signed, _BLOCK)
    if not is_signed:
        centred = op.subtract(centred, nibbles(0x88, 1))
    scaled = op.multiply(centred, op.constant(scales[..., None].astype(np.float16)))
    inputs = op.parameter([m, k], ov.Type.f32)
    product = op.matmul(inputs, op.convert(op.reshape(scaled, [n, k], False), "f32"), False, True)
    options = {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1, "ENABLE_CPU_PINNING": False}
    options |= {"INFERENCE_PRECISION_HINT": ov.Type.f32, "DYNAMIC_QUANTIZATION_GROUP_SIZE": _BLOCK}
    model = ov.Core().compile_model(ov.Model([product], [inputs]), "CPU", options)
    request, x, y = model.create_infer_request(), data.x(m), allocate((m, n), F32)
    request.set_input_tensor(ov.Tensor(x, shared_memory=True))
    request.set_output_tensor(ov.Tensor(y, shared_memory=True))
    call = partial(request.infer, share_outputs=True)
    contender = Contender(call, x, lambda: y, values, lambda error: error < 2e-2)
    call()
    if contender.error() < 1e-4:
        raise Unavailable("it did not quantize x, and so took a slow path")
    return contender


def _onednn(data: Data, m: int) -> Contender:
    """u8 × i8 on weights that it has packed. Its float32 results are exact at these sizes."""
    torch = _library("torch")
    torch.set_num_threads(1)
    if not torch.cpu._is_vnni_supported():
        raise Unavailable("without VNNI, its sums saturate")
    x, ops, results = data.x(m, integer=True).view(U8), torch.ops.onednn, list[Any]()
    w = ops.qlinear_prepack(torch.from_numpy(data.integers), list(x.shape))
    unscaled = torch.ones(1), torch.zeros(1, dtype=torch.int64)
    arguments = torch.from_numpy(x), 1.0, 0, w, *unscaled, None, 1.0, 0, torch.float32

    def call() -> None:
        results[:] = [ops.qlinear_pointwise(*arguments, "none", [], "")]

    return Contender(
        call, x, lambda: results[0].numpy(), data.integers.__getitem__, lambda error: error == 0
    )


def _matmul_nbits(data: Data, m: int) -> Contender:
    """Accuracy level 4 quantizes x to int8."""
    (n, k), (packed, scales, values) = (data.n, data.k), _int4(data)
    x, y = data.x(m), allocate((m, n), F32)
    options = {"K": k, "N": n, "bits": 4, "block_size": _BLOCK, "accuracy_level": 4}
    call = _onnx_call("MatMulNBits", x, [packed, scales], y, domain="com.microsoft", **options)
    return Contender(call, x, lambda: y, values, lambda error: error < 2e-2)


def _matmul_integer(data: Data, m: int) -> Contender:
    """u8 × u8, its form that is exact on every CPU: u8 × i8 saturates on AVX2."""
    x, w = data.x(m, integer=True).view(U8), data.integers.view(U8)
    y = allocate((m, data.n), I32)
    call = _onnx_call("MatMulInteger", x, [w.T], y)
    return Contender(call, x, lambda: y, w.__getitem__, lambda error: error == 0)


def _onnx_call(
    op: str, x: Array, constants: list[Array], y: Array, **attributes: object
) -> Callable[[], object]:
    """Constants are packed once, when the session starts. x and y are bound, so never copied."""
    onnx, runtime = _library("onnx"), _library("onnxruntime")
    make = onnx.helper
    tensors = [onnx.numpy_helper.from_array(array, f"c{i}") for i, array in enumerate(constants)]
    node = make.make_node(op, ["x", *(tensor.name for tensor in tensors)], ["y"], **attributes)
    inputs, outputs = (
        [make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(a.dtype), a.shape)]
        for name, a in (("x", x), ("y", y))
    )
    model = make.make_model(
        make.make_graph([node], op, inputs, outputs, tensors),
        opset_imports=[make.make_opsetid("", 21), make.make_opsetid("com.microsoft", 1)],
        ir_version=10,
    )
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = runtime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", runtime.OrtValue.ortvalue_from_numpy(x))
    binding.bind_ortvalue_output("y", runtime.OrtValue.ortvalue_from_numpy(y))
    return partial(session.run_with_iobinding, binding)  # RunOptions would add 60 µs to each call


PEERS: dict[str, Callable[[Data, int], Contender]] = {
    NUMPY[0]: partial(_numpy, transposed=False),
    NUMPY[1]: partial(_numpy, transposed=True),
    TORCH[0]: partial(_torch, dtype="float32", tolerance=1e-5),
    TORCH[1]: partial(_torch, dtype="bfloat16", tolerance=1e-2),
    GGML_F16[0]: ggml.f16,
    FOUR_BIT[0]: _matmul_nbits,
    FOUR_BIT[1]: ggml.mxfp4,
    FOUR_BIT[2]: partial(_openvino, is_signed=True),
    FOUR_BIT[3]: partial(_openvino, is_signed=False),
    **{f"ggml {type}": partial(ggml.same_bytes, each) for each, type in ggml.SAME_BYTES.items()},
    EIGHT_BIT[0]: _matmul_integer,
    MIXED_SIGNS[0]: _onednn,
}
