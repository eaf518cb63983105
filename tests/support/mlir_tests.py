"""Which of MLIR 22.1's own tests we are held to. Paths start at `mlir/test` of llvm-project."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class LitFile:
    """Chunks between `// -----` lines, each with its CHECK lines or its expected error."""

    path: str
    flags: str = ""  # for tilewright-opt. With none, the IR must come back unchanged
    cleanup: str = ""  # flags with which mlir-opt reprints our output for FileCheck
    only: str = ""  # a pattern that a chunk must hold
    left_out: tuple[str, ...] = ()  # chunks, by their first function

    def chunks(self, root):
        """Each with the name of its first function, whether it is left out or not."""
        for chunk in re.split(r"(?m)^// -----$", (root / self.path).read_text()):
            function = re.search(r"(?m)^\s*func\.func (?:private )?@([\w.]+)", chunk)
            if function and re.search(self.only, chunk):
                yield function[1], chunk


CORE_REWRITES = [
    LitFile("Dialect/ArmSME/outer-product-fusion.mlir", "-arm-sme-outer-product-fusion -cse"),
    LitFile(
        "Conversion/VectorToGPU/vector-to-mma-ops.mlir",
        "-pass-pipeline=builtin.module(func.func(convert-vector-to-gpu))",
        cleanup="-canonicalize",
    ),
    LitFile(
        "Dialect/MemRef/fold-memref-alias-ops.mlir",
        "-fold-memref-alias-ops",
        left_out=(
            # Taken alone, these fail with mlir-opt too.
            "fold_masked_vector_transfer_write_with_rank_reducing_subview",
            "fold_src_nvgpu_device_async_copy",
            "fold_src_fold_dest_nvgpu_device_async_copy",
            # These expect an outer bound that a masked access does not keep to.
            "fold_vector_maskedload_collapse_shape",
            "fold_vector_maskedstore_collapse_shape",
        ),
    ),
    LitFile(
        "Dialect/Affine/fold-memref-alias-ops.mlir",
        "-affine-fold-memref-alias-ops",
        left_out=(
            # Taken alone, these fail with mlir-opt too.
            "fold_static_stride_subview_with_affine_load_store_collapse_shape",
            "fold_dynamic_size_collapse_shape_with_affine_load",
            "fold_fully_dynamic_size_collapse_shape_with_affine_load",
        ),
    ),
    LitFile("Dialect/AMDGPU/canonicalize.mlir", "-canonicalize", only=r"amdgpu\.scaled_mfma"),
    LitFile(
        "Conversion/AMDGPUToROCDL/gfx1250.mlir",
        "-convert-amdgpu-to-rocdl=chipset=gfx1250",
        only="scaled_ext_packed_matrix",
    ),
]
CONVERSIONS = [
    LitFile(
        "Conversion/VectorToGPU/vector-to-mma-ops-mma-sync.mlir",
        "-pass-pipeline=builtin.module(func.func(convert-vector-to-gpu{use-nvgpu=true}))",
    ),
    LitFile(
        "Conversion/AMDGPUToROCDL/mfma-gfx950.mlir", "-convert-amdgpu-to-rocdl=chipset=gfx950 -cse"
    ),
    LitFile(
        "Conversion/VectorToArmSME/vector-to-arm-sme.mlir",
        "-convert-vector-to-arm-sme",
        only=r"vector\.(outerproduct|transfer_)",
    ),
]
SYNTAX = [
    LitFile("Dialect/ArmSME/roundtrip.mlir"),
    LitFile("Dialect/ArmSME/invalid.mlir"),
    LitFile("Dialect/AMDGPU/invalid.mlir", only=r"amdgpu\.(scaled_)?mfma "),
]
LIT_FILES = [*CORE_REWRITES, *CONVERSIONS, *SYNTAX]


def _programs(folder, entry, *names):
    return {f"Integration/{folder}/{name}.mlir": entry for name in names}


# Programs whose CHECK lines say what they print, each with the function to run.
PROGRAMS = {
    **_programs(
        "Dialect/Vector/CPU",
        "entry",
        *("0-d-vectors", "broadcast", "compress", "contraction", "create-mask", "fma", "gather"),
        *("interleave", "maskedload", "outerproduct-f32", "print-fp", "print-int", "print-str"),
        *("reductions-f32", "reductions-i4", "reductions-i64", "scan", "scatter"),
        *("sparse-dot-matvec", "transfer-read-1d", "transfer-read-2d", "transfer-write"),
    ),
    **_programs("Dialect/Vector/CPU", "main", "transfer-to-loops"),
    **_programs("Dialect/Vector/CPU/ArmSME", "entry", "transfer-read-2d", "transpose"),
    **_programs(
        "Dialect/Vector/CPU/ArmSME", "main", "outerproduct-f16f16f32", "outerproduct-i8i8i32"
    ),
    **_programs(
        "Dialect/Linalg/CPU",
        "main",
        *("matmul-vs-matvec", "pack-unpack-mmt4d", "test-conv-2d-call", "test-elementwise"),
        *("test-padtensor", "test-subtensor-insert", "test-tensor-matmul"),
        *("ArmSME/matmul", "ArmSME/multi-tile-matmul-mixed-types"),
    ),
    **_programs("Dialect/Linalg/CPU", "mmt4d", "mmt4d"),
    **_programs("GPU/CUDA/TensorCore", "main", "wmma-matmul-f16"),
    **_programs(
        "GPU/CUDA/sm90",
        "main",
        "gemm_f32_f16_f16_128x128x128",
        "tma_load_64x64_swizzle128b",
        "tma_load_64x8_8x128_noswizzle",
    ),
}
