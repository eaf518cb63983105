"""Transform scripts are read, and left alone."""

import pytest

import tilewright as tw
from tilewright.ir.parsing import parse
from tilewright.ir.printing import to_text

from support.ir import assert_round_trips, expect_rejected, run_passes, upstream

PAYLOAD = """func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {
  %r = linalg.add ins(%a, %a : tensor<4xf32>, tensor<4xf32>) outs(%a : tensor<4xf32>)
    -> tensor<4xf32>
  return %r : tensor<4xf32>
}"""
TEXT = f"""
!any = !transform.any_op
#map = affine_map<(d0) -> (d0)>
module attributes {{transform.with_named_sequence}} {{
  transform.named_sequence private @declared(!any {{transform.readonly}})
    -> !transform.op<"linalg.add">
  transform.named_sequence @__transform_main(%root: !any) attributes {{note = "}}", map = #map}} {{
    // A comment with a }} in it.
    %0 = transform.structured.match ops{{["linalg.add"]}} in %root : (!any) -> !any
    %1:2 = transform.structured.tile_using_for %0 tile_sizes [2] : (!any) -> (!any, !any)
    transform.annotate %1#1 "tiled" : !any
    transform.yield
  }}
}}
{PAYLOAD}
transform.sequence failures(propagate) {{
^bb0(%root: !any):
}}
"""


def test_scripts_round_trip():
    assert_round_trips(TEXT)


def test_a_script_still_works_after_our_passes():
    ours, theirs = upstream(
        [run_passes(TEXT, "canonicalize", "cse"), TEXT], "-transform-interpreter"
    )
    assert "{tiled}" in ours and ours == theirs


def test_a_script_is_no_code_to_run_or_to_check():
    assert "transform.annotate" in to_text(parse(TEXT))
    assert tw.run(TEXT, [1, 2, 3, 4]).tolist() == [2, 4, 6, 8]
    assert tw.check(TEXT, PAYLOAD, trials=2).kind == "same"


@pytest.mark.parametrize("end", ["@s() {", "@s() { ) }", "@s", "@s() -> !transform.op<"])
def test_a_broken_script_is_refused(end):
    expect_rejected(f"transform.named_sequence {end}", "brackets of this transform script")
