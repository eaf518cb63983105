import pytest

from support.ir import assert_round_trips
from support.snippets import assert_both_reject, function

T = "tensor<?x4xf32>"
PAIR = "%pair = tensor.splat %i8 : tensor<2xi8>"
BODY = "{ ^bb0(%i: index, %j: index): tensor.yield %f32 : f32 }"


def test_every_op_round_trips():
    assert_round_trips(
        function(f"""
        %none = tensor.empty() : tensor<f32>
        tensor.empty(%index) {{a.b}} : {T}
        tensor.splat %f32[%index] : {T}
        %row = tensor.splat %f32 : tensor<4xf32>
        tensor.from_elements %i8, %i8 : tensor<1x2xi8>
        tensor.from_elements : tensor<0xi8>
        tensor.extract %none[] : tensor<f32>
        tensor.extract %t.f32[%index, %index] {{a.b}} : {T}
        tensor.insert %f32 into %t.f32[%index, %index] : {T}
        %unranked = tensor.cast %t.f32 : {T} to tensor<*xf32>
        tensor.cast %t.f32 : {T} to tensor<3x?xf32>
        tensor.dim %unranked, %index : tensor<*xf32>
        tensor.rank %t.f32 : {T}
        tensor.extract_slice %t.f32[%index, 3] [%index, 2] [2, -1] : {T} to tensor<?x2xf32>
        tensor.insert_slice %row into %t.f32[%index, 0] [1, 4] [%index, 1] : tensor<4xf32> into {T}
        tensor.collapse_shape %t.f32 [[0, 1]] : {T} into tensor<?xf32>
        tensor.expand_shape %t.f32 [[0], [1, 2]] output_shape [%index, 2, 2]
          : {T} into tensor<?x2x2xf32>
        tensor.expand_shape %none [] output_shape [1, 1] : tensor<f32> into tensor<1x1xf32>
        tensor.bitcast %t.f32 : {T} to tensor<2x?xui32>
        tensor.concat dim(1) %t.f32, %t.f32 : ({T}, {T}) -> tensor<3x8xf32>
        {PAIR} tensor.reshape %unranked(%pair) : (tensor<*xf32>, tensor<2xi8>) -> {T}
        %s = tensor.gather %t.f32[%pair] gather_dims([0, 1]) : ({T}, tensor<2xi8>) -> tensor<f32>
        tensor.scatter %s into %t.f32[%pair] scatter_dims([0, 1]) unique
          : (tensor<f32>, {T}, tensor<2xi8>) -> {T}
        tensor.generate %index {BODY} {{a.b}} : {T}
        tensor.generate {{ tensor.yield %f32 : f32 }} : tensor<f32>
        tensor.pad %t.f32 low[%index, 1] high[0, 2] {BODY} : {T} to tensor<?x7xf32>
        tensor.pad %t.f32 nofold low[0, 0] high[0, %index] {BODY} {{a.b}} : {T} to tensor<8x8xf32>
        """)
    )


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (f"tensor.empty() : {T}", "each dynamic size"),
        ("tensor.from_elements %i8 : tensor<2xi8>", "needs 2 values"),
        (f"tensor.extract %t.f32[%index] : {T}", "an index for each"),
        (f"tensor.cast %t.f32 : {T} to tensor<?x5xf32>", "cannot be cast"),
        (f"tensor.extract_slice %t.f32[0] [1] [1] : {T} to tensor<1xf32>", "expected 2 offsets"),
        (f"tensor.extract_slice %t.f32[0, 0] [2, 2] [1, 1] : {T} to tensor<2xf32>", "have type"),
        (f"tensor.extract_slice %t.f32[0, 2] [1, 2] [1, 2] : {T} to tensor<2xf32>", "lie inside"),
        (f"tensor.extract_slice %t.f32[-1, 0] [1, 2] [1, 1] : {T} to tensor<2xf32>", "negative"),
        (f"tensor.collapse_shape %t.f32 [[1, 0]] : {T} into tensor<?xf32>", "in order"),
        (f"tensor.collapse_shape %t.f32 [[0, 1]] : {T} into tensor<8xf32>", "do not collapse"),
        (f"tensor.expand_shape %t.f32 [[0], [1]] output_shape [%index] : {T} into {T}", "agree"),
        (f"tensor.bitcast %t.f32 : {T} to tensor<?x4xi16>", "cannot be cast"),
        (f"tensor.concat dim(1) %t.f32, %t.f32 : ({T}, {T}) -> {T}", "dimension 1 do not fit"),
        (f"{PAIR} tensor.reshape %t.f32(%pair) : ({T}, tensor<2xi8>) -> tensor<8xf32>", "one size"),
        (
            f"{PAIR} tensor.gather %t.f32[%pair] gather_dims([0]) : ({T}, tensor<2xi8>) -> {T}",
            "be 1",
        ),
        (f"tensor.generate {BODY} : {T}", "each dynamic size"),
        (f"tensor.generate {BODY} : tensor<4xf32>", "region's arguments"),
        (f"tensor.generate {BODY} : tensor<4x4xf16>", "yielded values"),
        (f"tensor.pad %t.f32 low[0, 1] high[0, 2] {BODY} : {T} to tensor<?x?xf32>", "have type"),
    ],
)
def test_invalid_ops_are_rejected(op, message):
    assert_both_reject(function(op), message)
