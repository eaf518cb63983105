import pytest

from support.ir import assert_round_trips, expect_rejected

GLOBAL = "memref<64x64xf16>"
SHARED = "memref<64x64xf16, #gpu.address_space<workgroup>>"


def function(body):
    return f"func.func @f(%g: {GLOBAL}, %s: {SHARED}, %i: index) {{\n{body}\nreturn\n}}"


def ldmatrix(source="%s", type=SHARED, result="4x2xf16"):
    return function(
        f"%0 = nvgpu.ldmatrix {source}[%i, %i] {{numTiles = 4 : i32, transpose = true}}"
        f" : {type} -> vector<{result}>"
    )


def mma_sync(a, b, c, shape, extra=""):
    a, b, c = (f"vector<{type}>" for type in (a, b, c))
    return f"""func.func @f(%a: {a}, %b: {b}, %c: {c}) {{
      %0 = nvgpu.mma.sync(%a, %b, %c) {{mmaShape = {shape}{extra}}} : ({a}, {b}, {c}) -> {c}
      return
    }}"""


def copy(rest, target="%s[%i, %i]", type=SHARED):
    return f"%0 = nvgpu.device_async_copy %g[%i, %i], {target}, {rest} : {GLOBAL} to {type}"


def test_round_trips():
    assert_round_trips(
        ldmatrix(),
        mma_sync("4x2xf16", "2x2xf16", "2x2xf32", [16, 8, 16]),
        mma_sync("4x4xi8", "2x4xi8", "2x2xi32", [16, 8, 32]),
        mma_sync("2x1xf32", "1x1xf32", "2x2xf32", [16, 8, 4], ", tf32Enabled"),
        mma_sync("1x1xf64", "1x1xf64", "1x2xf64", [8, 8, 4]),
        function(copy("8, %i {bypassL1}")),
        function(f"""{copy("2")}
        %1 = nvgpu.device_async_create_group %0, %0
        %2 = nvgpu.device_async_create_group
        nvgpu.device_async_wait %1 {{numGroups = 1 : i32}}
        nvgpu.device_async_wait %2"""),
    )


REJECTED = {
    "source must be in workgroup": ldmatrix("%g", GLOBAL),
    "shape 4x2": ldmatrix(result="2x2xf16"),
    "one element type": ldmatrix(result="4x1xf32"),
    "B must have shape 2x2": mma_sync("4x2xf16", "4x2xf16", "2x2xf32", [16, 8, 16]),
    "must hold": mma_sync("4x4xf8E5M2", "2x4xf8E5M2", "2x2xf32", [16, 8, 32]),
    "needs f32": mma_sync("4x2xf16", "2x2xf16", "2x2xf32", [16, 8, 16], ", tf32Enabled"),
    "[m, n, k]": mma_sync("4x2xf16", "2x2xf16", "2x2xf32", [16, 8]),
    "4, 8 or 16 bytes": function(copy("3")),
    "bypassL1": function(copy("4 {bypassL1}")),
    "destination must be in workgroup": function(copy("8", "%g[%i, %i]", GLOBAL)),
    "an index for each": function(copy("8", "%s[%i]")),
}


@pytest.mark.parametrize("message", REJECTED)
def test_invalid_ops_are_rejected(message):
    expect_rejected(REJECTED[message], message)
