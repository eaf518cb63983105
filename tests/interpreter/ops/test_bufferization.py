import numpy as np
import pytest

import tilewright as tw

from support.running import expect_fault, main, printed

T, M = "tensor<?xi32>", "memref<?xi32>"


def test_a_tensor_keeps_what_its_memref_held():
    text = f"""func.func @main(%m: {M}, %new: {T}) -> ({T}, {M}, {M}) {{
      %old = bufferization.to_tensor %m : {M} to {T}
      %clone = bufferization.clone %m : {M} to {M}
      bufferization.materialize_in_destination %new in writable %m : ({T}, {M}) -> ()
      %copy = bufferization.alloc_tensor() copy(%old) : {T}
      %buffer = bufferization.to_buffer %new : {T} to {M}
      return %copy, %clone, %buffer : {T}, {M}, {M}
    }}"""
    memory = np.array([1, 2], np.int32)
    results = tw.run(text, memory, [3, 4])
    assert [each.tolist() for each in (memory, *results)] == [[3, 4], [1, 2], [1, 2], [3, 4]]
    expect_fault(text, "sizes [3] cannot fill [2]", memory, [3, 4, 5])


def test_a_read_only_buffer_cannot_be_written():
    text = f"""func.func @main(%t: {T}, %x: i32) {{
      %m = bufferization.to_buffer %t read_only : {T} to {M}
      linalg.fill ins(%x : i32) outs(%m : {M})
      return
    }}"""
    expect_fault(text, "this memory is constant", [1], 2)


@pytest.mark.parametrize(("used", "is_freed"), [("%a", True), ("%b", False), ("%c", False)])
def test_dealloc_frees_once_what_is_owned_and_not_retained(used, is_freed):
    cell = "memref<i8>"
    text = main(f"""
      %true = arith.constant true
      %false = arith.constant false
      %a = memref.alloc() : {cell}
      %b = memref.alloc() : {cell}
      %c = memref.alloc() : {cell}
      %d = memref.alloc() : {cell}
      %owned:2 = bufferization.dealloc (%a, %a, %b, %c : {cell}, {cell}, {cell}, {cell})
        if (%true, %true, %false, %true) retain (%c, %d : {cell}, {cell})
      vector.print %owned#0 : i1
      vector.print %owned#1 : i1
      memref.dealloc {used} : {cell}""")
    if is_freed:
        expect_fault(text, "double free")
    else:
        assert printed(text) == "1\n0\n"
