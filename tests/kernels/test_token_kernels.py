"""Attention and elementwise kernels between guard pages: here, and under QEMU for NEON."""

import ctypes

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from tilewright.formats.dtypes import BF16, F16, F32
from tilewright.runtime.loader import LoadedObject
from tilewright.runtime.token_kernels import Attention, Elementwise, Rows
from tilewright.targets.cpu.token_kernels import token_object

from support.guarded import FILLER, Guarded, junk
from support.qemu import Executable
from support.vector_units import machine_and_unit

WHERE = "native", "AVX2", "portable", "NEON"


def machine_code(where, spec):
    """A function of the arguments by name. It changes the written arrays in place."""
    code, arguments = token_object(spec, *machine_and_unit(where)), spec.arguments()
    if where == "NEON":
        executable = Executable(code, entry=spec.name)
        return lambda values: executable(*(values[each.name] for each in arguments))
    loaded = LoadedObject(code, spec.name, None)

    def call(values):
        buffers = {
            each.name: Guarded(values[each.name], True, each.is_written)
            for each in arguments
            if each.is_buffer
        }
        words = values | {name: buffer.address for name, buffer in buffers.items()}
        function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(arguments))(loaded.entry_address)
        function(*(words[each.name] for each in arguments))
        for name, buffer in buffers.items():
            assert all((margin == FILLER).all() for margin in buffer.margins)
            values[name][...] = buffer.array

    return call


def attend(kernel, q, keys, values, mask, sinks, spare=0, threads=1):
    """The last key and value are the new ones. All that follows the others in the cache is NaN."""
    (batch, heads, length, _), size = keys.shape, values.shape[-1]
    given = {"q": q, "mask": mask, "sinks": sinks, "y": junk(F32, *q.shape[:-1], size)}
    for name, whole in ("key", keys), ("value", values):
        given[name] = whole[:, :, -1].copy()
        given[f"{name}s"] = junk(whole.dtype, batch, heads, length + spare, whole.shape[-1])
        given[f"{name}s"][:, :, : length - 1] = whole[:, :, :-1]
    given |= {"capacity": length + spare, "length": length, "batch": batch, "heads": heads}
    for thread in range(threads):
        kernel(given | {"thread": thread, "threads": threads})
    assert_array_equal(given["keys"][:, :, :length], keys)
    assert_array_equal(given["values"][:, :, :length], values)
    return given["y"]


def by_torch(q, keys, values, mask, sinks):
    """In float64. A sink is a further key of zeros, with its score in the mask."""
    q, keys, values, mask, sinks = (
        torch.from_numpy(each.astype(np.float64)) for each in (q, keys, values, mask, sinks)
    )
    keys, values = (torch.nn.functional.pad(each, (0, 0, 0, 1)) for each in (keys, values))
    rows = mask[:, None, None].expand(*q.shape[:-1], -1)
    mask = torch.cat([rows, sinks[None, ..., None].expand(*q.shape[:-1], 1)], dim=-1)
    return torch.nn.functional.scaled_dot_product_attention(q, keys, values, mask, scale=1).numpy()


@pytest.mark.first_tier("native-*", "NEON-spec1")
@pytest.mark.parametrize(
    "spec",
    [
        Attention(F32, 3, 64, 64, False),
        Attention(BF16, 2, 24, 10, True),
        Attention(F16, 1, 7, 7, True),
    ],
)
@pytest.mark.parametrize("where", WHERE)
def test_attention_is_that_of_torch(where, spec):
    kernel, rng = machine_code(where, spec), np.random.default_rng(0)
    for length, spare, threads in (1, 0, 1), (31, 2, 4), (32, 0, 1), (33, 0, 1), (150, 40, 2):
        q = rng.standard_normal((2, 3, spec.group, spec.key_size), F32)
        q[1] *= 10  # so that an exp without the largest score taken off would overflow
        keys, values = (
            rng.standard_normal((2, 3, length, size)).astype(spec.cache)
            for size in (spec.key_size, spec.value_size)
        )
        mask, sinks = np.zeros((2, length), F32), rng.standard_normal((3, spec.group), F32)
        sinks[0] = -np.inf
        if spec.has_mask:
            mask[0], mask[1, : length // 2] = rng.standard_normal(length), -np.inf
        operands = q, keys, values, mask, sinks
        assert_allclose(attend(kernel, *operands, spare, threads), by_torch(*operands), atol=1e-4)


def test_attention_to_nothing_is_zero_and_nan_spreads():
    kernel, ones = (
        machine_code("native", Attention(F32, 1, 16, 16, True)),
        np.ones((3, 1, 40, 16), F32),
    )
    keys, mask = ones.copy(), np.zeros((3, 40), F32)
    keys[0, 0, 3, 5], mask[1] = np.nan, -np.inf
    y = attend(kernel, ones[:, :, :1].copy(), keys, ones, mask, np.full((1, 1), -np.inf, F32))
    assert_array_equal(y[:, 0, 0, 0], [np.nan, 0, 1])


@pytest.mark.first_tier("native-*", "NEON-output1")
@pytest.mark.parametrize("output", [F32, BF16, F16])
@pytest.mark.parametrize("where", WHERE)
def test_elementwise_rounds_once_and_sums_rows(where, output):
    function = """func.func @f(%x: f32, %a: f32, %b: f32) -> f32 {
        %product = arith.mulf %x, %a : f32
        %y = arith.subf %product, %b : f32
        return %y : f32
    }"""
    kernel = machine_code(
        where, Elementwise(function, (Rows(output, 1), Rows(F32, 0), Rows(BF16, 2)), output)
    )
    same = "func.func @f(%x: f32) -> f32 { return %x : f32 }"
    total = machine_code(where, Elementwise(same, (Rows(output, 1),), F32, sums_rows=True))
    rng = np.random.default_rng(0)
    for n in 1, 16, 37:
        x, a = rng.standard_normal((2, 3, n)).astype(output), rng.standard_normal(3, F32)
        b, y = rng.standard_normal((2, 1, 2 * n - 1)).astype(BF16), junk(output, 2, 3, n)
        given = {"x0": x, "x0_plane": 3 * n, "x0_row": n, "planes": 2, "rows": 3, "columns": n}
        given |= {"x1": a, "x1_plane": 0, "x1_row": 1, "x2": b, "x2_plane": 2 * n - 1, "x2_row": 0}
        kernel(given | {"y": y, "y_plane": 3 * n, "y_row": n})
        assert_array_equal(y, (x.astype(F32) * a[:, None] - b[..., ::2].astype(F32)).astype(output))
        total(given | {"y": (sums := junk(F32, 2, 3)), "y_plane": 3, "y_row": 1})
        assert_allclose(sums, x.astype(np.float64).sum(axis=-1), atol=1e-5)
