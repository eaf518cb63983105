import pytest

from support.ir import assert_round_trips
from support.snippets import assert_both_reject, function

T, M = "tensor<4xf32>", "memref<4xf32>"
TO_TENSOR = f"%t = bufferization.to_tensor %m.f32 : {M} to {T}"
MATERIALIZE = f"{TO_TENSOR} bufferization.materialize_in_destination %t in"


def test_every_op_round_trips():
    assert_round_trips(
        function(f"""
        bufferization.alloc_tensor(%index) {{memory_space = 1}} : tensor<?xf32>
        bufferization.alloc_tensor() copy(%t.f32) size_hint=%index : tensor<?x4xf32>
        bufferization.dealloc_tensor %t.f32 : tensor<?x4xf32>
        bufferization.to_tensor %m.f32 restrict writable {{a.b}} : {M} to {T}
        {MATERIALIZE} restrict writable %m.f32 : ({T}, {M}) -> ()
        bufferization.materialize_in_destination %t in %t : ({T}, {T}) -> {T}
        bufferization.to_buffer %t read_only : {T} to memref<4xf32, strided<[?], offset: ?>>
        %copy = bufferization.clone %m.f32 : {M} to memref<?xf32>
        bufferization.dealloc (%copy : memref<?xf32>) if (%i1) retain (%m.f32, %m.f32 : {M}, {M})
        bufferization.dealloc retain (%m.f32 : {M})
        bufferization.dealloc {{a.b}}
        """)
    )


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("bufferization.alloc_tensor() : tensor<?xf32>", "each dynamic size"),
        ("bufferization.alloc_tensor(%index) copy(%t.f32) : tensor<?x4xf32>", "takes no sizes"),
        (f"bufferization.to_tensor %m.f32 : {M} to tensor<5xf32>", "same shape"),
        (f"{TO_TENSOR} bufferization.to_buffer %t : {T} to memref<4xi32>", "element type"),
        (f"{MATERIALIZE} %m.f32 : ({T}, {M}) -> ()", "is `writable`"),
        (f"{MATERIALIZE} restrict %t : ({T}, {T}) -> {T}", "only with a memref"),
        (f"{MATERIALIZE} %t : ({T}, {T}) -> ()", "the results must have types"),
        (f"bufferization.dealloc (%m.f32 : {M}) if (%i1, %i1)", "a condition for each"),
    ],
)
def test_invalid_ops_are_rejected(op, message):
    assert_both_reject(function(op), message)
