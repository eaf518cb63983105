import ctypes
import json

import numpy as np
import pytest
from llvmlite import binding as llvm

import tilewright as tw
from tilewright.targets.cpu.host import host

from support.float64 import assert_matches, normal, varied
from support.number_formats import FORMATS
from support.oracles import mlir_opt, run
from support.transfers import accesses_as_transfers


@pytest.mark.first_tier("mxfp4", "i8")
@pytest.mark.parametrize("format", [*FORMATS, "i8", "u8"])
def test_mlir_opt_accepts_the_ir(format):
    variants = [{}, {"bias": True, "shape": (3, 47, 160)}, {"shape": (33, 0, 0)}]
    texts = [tw.kernel("host", weights=format, **options).emit("mlir") for options in variants]
    printed = mlir_opt("\n// -----\n".join(texts), "-split-input-file")
    assert all("vector.contract" in chunk for chunk in printed.split("// -----"))


@pytest.mark.first_tier("split-transfers", "lower-contractions")
@pytest.mark.parametrize("stage", [each.name for each in host().passes])
def test_mlir_opt_accepts_each_stage(stage):
    printed = mlir_opt(tw.kernel("host", weights="nvfp4", bias=True).emit("mlir", stage=stage))
    assert "vector.transfer" not in printed
    assert ("vector.contract" in printed) == (stage == "split-transfers")


@pytest.mark.first_tier("bf16")
@pytest.mark.parametrize("format", ["f32", "bf16", "mxint8"])
def test_the_ir_means_the_same_to_upstreams_compiler(format):
    kernel = tw.kernel("host", weights=format, bias=True)
    lowered = mlir_opt(
        accesses_as_transfers(kernel.emit("mlir")),
        "-arith-expand=include-f8e8m0=true",
        "-convert-vector-to-scf=full-unroll=true",
        "-lower-affine",
        "-convert-scf-to-cf",
        "-convert-vector-to-llvm=vector-contract-lowering=outerproduct",
        "-convert-to-llvm",
        "-reconcile-unrealized-casts",
    )
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    jit = llvm.create_lljit_compiler()
    source = run("mlir-translate-22", "-mlir-to-llvmir", stdin=lowered)
    builder = llvm.JITLibraryBuilder().add_ir(source).add_current_process()
    library = builder.export_symbol("linear").link(jit, "upstream")

    for m, n, k in (3, 19, 70), (13, 35, 550):
        x, w, bias = normal(m, k), tw.quantize(varied(n, k), format), normal(n)
        y = np.empty((m, n), np.float32)
        workspace = np.empty(json.loads(kernel.emit("manifest"))["workspace"] // 4, np.float32)
        buffers = x, *kernel.pack(w), bias, y, workspace
        # Upstream passes a memref as two pointers, an offset, a size and a stride.
        values = [v for b in buffers for v in (b.ctypes.data, b.ctypes.data, 0, b.size, 1)]
        values += m, n, k, 0, 1
        ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(values))(library["linear"])(*values)
        assert_matches(y, x, w, bias)


@pytest.mark.parametrize("m, fixed", [(33, False), (33, True), (3, True)])
def test_the_object_links_into_a_c_program(tmp_path, m, fixed):
    n, k = 47, 160
    shape = (m, n, k) if fixed else None
    kernel = tw.kernel("host", weights="nvfp4", bias=True, name="layer", shape=shape)
    x, w, bias = normal(m, k), tw.quantize(varied(n, k), "nvfp4"), normal(n)
    inputs = [x, *kernel.pack(w), bias]
    arrays = "".join(
        f"static _Alignas(4) unsigned char in{i}[] = {{{', '.join(map(str, a.tobytes()))}}};\n"
        for i, a in enumerate(inputs)
    )
    arguments = [f"(void *)in{i}" for i in range(len(inputs))] + ["y", "workspace"]
    arguments += [] if fixed else map(str, (m, n, k))
    (tmp_path / "layer.h").write_text(kernel.emit("header"))
    (tmp_path / "layer.o").write_bytes(kernel.emit("obj"))
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include "layer.h"
        {arrays}
        static float y[{m * n}], workspace[LAYER_WORKSPACE_BYTES / sizeof(float)];
        int main(void) {{
            for (int thread = 0; thread < 2; thread++) layer({", ".join(arguments)}, thread, 2);
            for (int i = 0; i < {m * n}; i++) printf("%.9g ", y[i]);
        }}""")
    run(
        "cc", "-Wall", "-Werror", "-o", tmp_path / "main", tmp_path / "main.c", tmp_path / "layer.o"
    )
    assert_matches(np.float32(run(tmp_path / "main").split()).reshape(m, n), x, w, bias)

    manifest = json.loads(kernel.emit("manifest"))
    assert (manifest["version"], manifest["entry"]) == (1, "layer")
    assert len(manifest["arguments"]) == len(arguments) + 2


@pytest.mark.parametrize(
    "options, message",
    [
        ({"target": "z80"}, "unknown target"),
        ({"weights": "fp5"}, "unknown format"),
        ({"activations": "i8"}, "go with f32, f16, bf16"),
        ({"shape": (1, 2)}, "three whole numbers"),
        ({"shape": (1, -2, 3)}, "three whole numbers"),
        ({"shape": (1, 2, 2**31)}, "three whole numbers"),
        ({"shape": "123"}, "three whole numbers"),
        ({"name": 'a"b'}, "not a C identifier"),
        ({"name": "größe"}, "not a C identifier"),
        ({"name": "int"}, "reserved"),
        ({"bias": np.ones(3)}, "True or False"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(tw.Error, match=message):
        tw.kernel(**{"target": "host", "weights": "mxfp4", **options})


def test_refusals_of_a_kernel():
    kernel = tw.kernel("host", weights="f32", shape=(1, 2, 3))
    for call, message in [
        (lambda: kernel.emit("exe"), "mlir, llvm, asm, obj, header, manifest"),
        (lambda: kernel.emit("mlir", stage="nope"), "lower-contractions"),
        (lambda: kernel.emit("asm", stage="lower-contractions"), "applies to mlir"),
        (lambda: kernel.pack(tw.quantize(normal(2, 3), "f16")), "reads f32 weights"),
        (lambda: kernel.pack(normal(3, 3)), r"shape \(2, 3\)"),
        (lambda: tw.kernel(weights="q4_k", shape=(1, 2, 32)), "multiple of 256, not 32"),
    ]:
        with pytest.raises(tw.Error, match=message):
            call()
