import pytest

from tilewright import Error
from tilewright.ir.traversal import nested_ops
from tilewright.transforms import catalog
from tilewright.transforms.pipeline import Pipeline, parse_pipeline
from tilewright.transforms.rewrite import Pass

from support.ir import read, run_passes, upstream

DEAD = "{ %dead = arith.constant 1 : i32\n return }"
NESTED = f"""
func.func @top() {DEAD}
module @inner {{ func.func @below() {DEAD} }}
gpu.module @kernels {{
  func.func @helper() {DEAD}
  gpu.func @kernel() kernel {DEAD.replace("return", "gpu.return")}
}}
"""


@pytest.mark.parametrize(
    "steps",
    [
        "cse",
        "func.func(cse)",
        "gpu.module(cse)",
        "gpu.module(gpu.func(cse)),func.func(cse)",
        "builtin.module(func.func(cse))",
        "any(any(cse))",
    ],
)
def test_anchors_restrict_passes_as_upstream(steps):
    expected = upstream([NESTED], f"-pass-pipeline=builtin.module({steps})")
    assert upstream([run_passes(NESTED, steps)]) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cse", "starts with the op that it runs on"),
        ("builtin.module(cse", "found its end"),
        ("builtin.module(cse))", "expected nothing more"),
        ("builtin.module(cse,)", "expected the name of a pass"),
        ("builtin.module(cse cse)", "expected ',' or"),
        ("builtin.module(cse{)", "found '{'"),
        ("builtin.module(cse})", "found '}'"),
        ("builtin.module(sce)", "unknown pass 'sce'"),
        ("builtin.module(func.fun(cse))", "unknown op 'func.fun'"),
        ("builtin.module(scf.for(cse))", "not isolated from above"),
        ("func.func(cse)", "can't run 'func.func' pass manager on 'builtin.module'"),
        ("any(" * 1000, "nested more than"),
    ],
)
def test_bad_pipelines(text, message):
    with pytest.raises(Error, match=message):
        parse_pipeline(text).run(read(""))


def test_options_are_typed_by_the_pass(monkeypatch):
    def factory(*, chip: str, be_quick: bool = False, count: int = 0):
        return chip, be_quick, count

    monkeypatch.setattr(catalog, "pass_factory", lambda name: factory)
    assert catalog.create_pass("cse", "chip=a be-quick count=-2") == ("a", True, -2)
    assert catalog.create_pass("cse", "{be-quick=false chip='a b'}") == ("a b", False, 0)
    for options, message in [
        ("", "needs the option 'chip'"),
        ("chip=a be_quick", "no option 'be_quick'"),
        ("chip=a be-quick=2", "unknown value of be-quick"),
        ("chip=a count=many", "must be an integer"),
        ("chip='a", "unclosed quote"),
    ]:
        with pytest.raises(Error, match=message):
            catalog.create_pass("cse", options)


def test_a_pass_that_breaks_the_ir_is_named():
    def drop_last(root, remark):
        list(nested_ops(root))[-1].detach()

    with pytest.raises(Error, match=r"test.mlir:1:26: error: careless produced invalid IR"):
        Pipeline((Pass("careless", drop_last),)).run(read(f"func.func @f() {DEAD}"))
