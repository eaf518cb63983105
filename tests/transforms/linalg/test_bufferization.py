import numpy as np
import pytest

import tilewright as tw

from support.buffers import TO_VECTORS, assert_keeps_meaning, watched
from support.ir import expect_rejected, run_passes, upstream
from support.linalg_runs import results_by_runner

T, HALF, M = "tensor<8xi32>", "tensor<4xi32>", "memref<8xi32>"
X = np.arange(8, dtype=np.int32)
CONSTANTS = "\n".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 4, 8))


def function(body, result=T, arguments=f"%x: {T}"):
    return f"""func.func @f({arguments}) -> {result} {{
      {CONSTANTS}
      %seven = arith.constant 7 : i32
      {body}
      return %r : {result}
    }}"""


def doubled(source, out=None, type=T):
    ins = f"ins({source}, {source} : {type}, {type})"
    return f"linalg.add {ins} outs({out or source} : {type}) -> {type}"


# With how many buffers a run allocates, its result among them.
ALLOCATIONS = {
    "a chain reuses one buffer": (
        1,
        f"%a = {doubled('%x')} %b = {doubled('%a')} %r = {doubled('%b')}",
    ),
    "an input that dies takes the result": (
        1,
        f"%e = tensor.empty() : {T} %a = {doubled('%x', '%e')} %r = {doubled('%a', '%e')}",
    ),
    "a tensor that is read later is kept": (
        2,
        f"""%a = {doubled("%x")} %b = {doubled("%a")}
        %r = linalg.sub ins(%a, %b : {T}, {T}) outs(%b : {T}) -> {T}""",
    ),
    "a returned argument is copied": (1, f"%r = tensor.cast %x : {T} to {T}"),
    "a reshape is a view": (
        1,
        f"""%a = {doubled("%x")}
        %b = tensor.expand_shape %a [[0, 1]] output_shape [2, 4] : {T} into tensor<2x4xi32>
        %c = {doubled("%b", type="tensor<2x4xi32>")}
        %r = tensor.collapse_shape %c [[0, 1]] : tensor<2x4xi32> into {T}""",
    ),
    "tiles are computed where they lie": (
        1,
        f"""%r = scf.for %i = %c0 to %c8 step %c4 iter_args(%t = %x) -> {T} {{
          %tile = tensor.extract_slice %t[%i] [4] [1] : {T} to {HALF}
          %new = {doubled("%tile", type=HALF)}
          %u = tensor.insert_slice %new into %t[%i] [4] [1] : {HALF} into {T}
          scf.yield %u : {T}
        }}""",
    ),
    "a branch in a loop updates in place": (
        1,
        f"""%r = scf.for %i = %c0 to %c8 step %c1 iter_args(%t = %x) -> {T} {{
          %is_odd = arith.index_cast %i : index to i1
          %u = scf.if %is_odd -> {T} {{
            %new = tensor.insert %seven into %t[%i] : {T}
            scf.yield %new : {T}
          }} else {{
            scf.yield %t : {T}
          }}
          scf.yield %u : {T}
        }}""",
    ),
    "a shift goes through a copy": (
        2,
        f"""%a = {doubled("%x")}
        %part = tensor.extract_slice %a[0] [4] [1] : {T} to {HALF}
        %r = tensor.insert_slice %part into %a[1] [4] [1] : {HALF} into {T}""",
    ),
    "a masked write": (
        1,
        f"""%a = {doubled("%x")}
        %mask = vector.create_mask %c2 : vector<4xi1>
        %v = vector.mask %mask {{ vector.transfer_read %a[%c4], %seven : {T}, vector<4xi32> }}
          : vector<4xi1> -> vector<4xi32>
        %r = vector.mask %mask {{ vector.transfer_write %v, %a[%c1] : vector<4xi32>, {T} }}
          : vector<4xi1> -> {T}""",
    ),
}


@pytest.mark.parametrize("case", ALLOCATIONS)
def test_only_what_must_be_is_allocated(case):
    count, body = ALLOCATIONS[case]
    after = assert_keeps_meaning(function(body), [X], "bufferize")
    assert len(watched(after, [X])[1]) == count
    assert "iter_args" not in upstream([after])[0]


def test_a_buffer_is_freed_before_the_next_but_one_is_allocated():
    reversing = """linalg.generic {
      indexing_maps = [affine_map<(i) -> (7 - i)>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"]} ins(%IN : T) outs(%e : T) {
      ^bb0(%in: i32, %out: i32): linalg.yield %in : i32 } -> T""".replace(" T", f" {T}")
    steps = (f"%{new} = {reversing.replace('IN', old)}" for old, new in ("xa", "ab", "br"))
    after = assert_keeps_meaning(
        function(f"%e = tensor.empty() : {T} {' '.join(steps)}"), [X], "bufferize"
    )
    events = [word for word in after.replace("(", " ").split() if word.endswith("alloc")]
    assert events == [f"memref.{each}alloc" for each in ("", "", "de", "", "de")]


OPS = {
    "pad by indices": f"""%p = tensor.pad %x low[%c1] high[2] {{
        ^bb0(%i: index):
          %n = arith.index_cast %i : index to i32
          tensor.yield %n : i32
        }} : {T} to tensor<?xi32>
      %r = tensor.extract_slice %p[3] [8] [1] : tensor<?xi32> to {T}""",
    "from elements and splat": f"""%e = tensor.extract %x[%c2] : {T}
      %a = tensor.from_elements %e, %seven, %seven, %e : {HALF}
      %b = tensor.splat %e : {HALF}
      %r = tensor.concat dim(0) %a, %b : ({HALF}, {HALF}) -> {T}""",
    "reshape": f"""%shape = tensor.from_elements %c2, %c4 : tensor<2xindex>
      %a = tensor.reshape %x(%shape) : ({T}, tensor<2xindex>) -> tensor<?x?xi32>
      %row = tensor.extract_slice %a[1, 0] [1, 4] [1, 1] : tensor<?x?xi32> to {HALF}
      %r = tensor.insert_slice %row into %x[0] [4] [2] : {HALF} into {T}""",
    "generate": f"""%r = tensor.generate {{
        ^bb0(%i: index):
          %j = arith.divui %i, %c2 : index
          %e = tensor.extract %x[%j] : {T}
          tensor.yield %e : i32
        }} : {T}""",
    "arithmetic": f"""%k = arith.constant dense<-3> : {T}
      %low, %high = arith.mulsi_extended %x, %k : {T}
      %less = arith.cmpi slt, %high, %x : {T}
      %r = arith.select %less, %low, %k : tensor<8xi1>, {T}""",
    "pack with dynamic tiles": f"""%e = tensor.empty(%c2, %c4) : tensor<?x?xi32>
      %part = tensor.extract_slice %x[0] [6] [1] : {T} to tensor<6xi32>
      %p = linalg.pack %part padding_value(%seven : i32) inner_dims_pos = [0] inner_tiles = [%c4]
        into %e : tensor<6xi32> -> tensor<?x?xi32>
      %r = linalg.unpack %p inner_dims_pos = [0] inner_tiles = [%c4] into %x
        : tensor<?x?xi32> -> {T}""",
    "gather and scatter": f"""%at = arith.constant dense<[[5], [0], [3]]> : tensor<3x1xi32>
      %to = arith.constant dense<[[1], [7], [2]]> : tensor<3x1xindex>
      %g = tensor.gather %x[%at] gather_dims([0]) : ({T}, tensor<3x1xi32>) -> tensor<3xi32>
      %r = tensor.scatter %g into %x[%to] scatter_dims([0]) unique
        : (tensor<3xi32>, {T}, tensor<3x1xindex>) -> {T}""",
    "bitcast": f"""%a = tensor.bitcast %x : {T} to tensor<8xui32>
      %b = tensor.bitcast %a : tensor<8xui32> to tensor<?xf32>
      %c = arith.negf %b : tensor<?xf32>
      %r = tensor.bitcast %c : tensor<?xf32> to {T}""",
    "unranked": f"""%u = tensor.cast %x : {T} to tensor<*xi32>
      %rank = tensor.rank %u : tensor<*xi32>
      %size = tensor.dim %u, %c0 : tensor<*xi32>
      %at = arith.subi %size, %rank : index
      %back = tensor.cast %u : tensor<*xi32> to {T}
      %r = tensor.insert %seven into %back[%at] : {T}""",
    "switch": f"""%a = {doubled("%x")}
      %which = arith.constant 2 : i32
      cf.switch %which : i32, [default: ^end(%x : {T}), 1: ^end(%a : {T}), 2: ^twice]
    ^twice:
      %b = scf.index_switch %c1 -> {T} case 1 {{ scf.yield %a : {T} }}
        default {{ scf.yield %x : {T} }}
      %c = scf.execute_region -> {T} {{ %d = {doubled("%b")} scf.yield %d : {T} }}
      cf.br ^end(%c : {T})
    ^end(%r: {T}):""",
    "affine": f"""%r = affine.for %i = 0 to 3 iter_args(%t = %x) -> {T} {{
        %u = {doubled("%t")}
        affine.yield %u : {T}
      }}""",
    "buffers": f"""%copy = bufferization.alloc_tensor() copy(%x) : {T}
      %m = bufferization.to_buffer %copy : {T} to {M}
      %n = bufferization.clone %m : {M} to {M}
      %before = bufferization.to_tensor %n restrict : {M} to {T}
      %a = {doubled("%x")}
      bufferization.materialize_in_destination %a in writable %n : ({T}, {M}) -> ()
      %after = bufferization.to_tensor %n : {M} to {T}
      %yes = arith.constant true
      %kept = bufferization.dealloc (%n, %m, %n : {M}, {M}, {M})
        if (%yes, %yes, %yes) retain (%m : {M})
      scf.if %kept {{ memref.dealloc %m : {M} }}
      %r = arith.muli %before, %after : {T}""",
}


@pytest.mark.parametrize("case", OPS)
def test_each_op_keeps_its_meaning(case):
    upstream([assert_keeps_meaning(function(OPS[case]), [X], *TO_VECTORS)])


def test_a_function_may_be_passed_as_a_value():
    callee = f"func.func private @g(%x: {T}) -> {T} {{ %r = {doubled('%x')} return %r : {T} }}"
    body = f"%g = func.constant @g : ({T}) -> {T} %r = func.call_indirect %g(%x) : ({T}) -> {T}"
    upstream([assert_keeps_meaning(callee + function(body), [X], "bufferize")])


def test_a_memref_that_nothing_writes_is_read_in_place():
    body = f"%t = bufferization.to_tensor %x : {M} to {T} %r = tensor.extract %t[%c2] : {T}"
    after = assert_keeps_meaning(function(body, "i32", f"%x: {M}"), [X], "bufferize")
    assert "alloc" not in after


def test_softmax_agrees_with_mlir_runner():
    type = "tensor<3x37xf32>"
    x = np.random.default_rng(0).normal(0, 9, (3, 37)).astype(np.float32)
    body = "%r = linalg.softmax dimension({}) ins(%x : {t}) outs(%x : {t}) -> {t}"
    texts = [function(body.format(axis, t=type), type, f"%x: {type}") for axis in (0, 1)]
    for text, (theirs,) in zip(texts, results_by_runner((t, [x]) for t in texts), strict=True):
        ours = tw.run(run_passes(text, *TO_VECTORS), x, entry="f")
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (function(f'%r = "other.op"(%x) : ({T}) -> {T}'), "cannot bufferize other.op"),
        (function("", "tensor<*xi32>", "%r: tensor<*xi32>"), "whose rank is known only at run"),
        (function("", "tensor<8xi32, 1>", "%r: tensor<8xi32, 1>"), "which has an encoding"),
        (
            function(
                f"%r = bufferization.to_buffer %x : {T} to memref<8xi32, 3>", "memref<8xi32, 3>"
            ),
            "a new buffer is row-major and in the default memory",
        ),
    ],
)
def test_refusals(text, message):
    expect_rejected(text, message, "bufferize")


def test_it_needs_the_whole_module():
    expect_rejected(
        function(f"%r = {doubled('%x')}"), "run it on the module", "func.func(bufferize)"
    )
