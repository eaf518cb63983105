import pytest

from tilewright.ir.traversal import nested_ops
from tilewright.transforms.gpu.lanes.uniformity import Lanes, Uniformity

from support.growth import calls_made
from support.ir import read

MARK = "memref.store {}, %out[] : memref<index>"


def kernel(body):
    return read(f"""gpu.module @kernels {{ gpu.func @k(%out: memref<index>, %n: index) kernel {{
      {"".join(f"%c{n} = arith.constant {n} : index " for n in (0, 1, 16, 32))}
      %x = gpu.thread_id x
      %first = arith.cmpi eq, %x, %c0 : index
      %low = arith.cmpi ult, %x, %n : index
      {body}
      gpu.return }} }}""")


def marked(body):
    module = kernel(body)
    (store,) = (op for op in nested_ops(module) if op.name == "memref.store")
    return Uniformity(module, 32), store


SWAPS = """%other, %v = scf.for %i = %c0 to %n step %c1 iter_args(%a = {}, %b = %c0)
    -> (index, index) {{ scf.yield {} : index, index }}"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("%v = arith.addi %n, %c1 : index", Lanes.AGREE),
        ("%v = gpu.thread_id y", Lanes.AGREE),
        ("%v = arith.divui %x, %c32 : index", Lanes.AGREE),
        ("%v = arith.divui %x, %c16 : index", Lanes.MAY_DIFFER),
        ("%v = arith.addi %x, %n : index", Lanes.DIFFER),
        ("%v = gpu.lane_id", Lanes.DIFFER),
        ('%v = "a.unknown"() : () -> index', Lanes.MAY_DIFFER),
        (SWAPS.format("%x", "%a, %b"), Lanes.AGREE),
        (SWAPS.format("%x", "%b, %a"), Lanes.MAY_DIFFER),
        (
            "%v = scf.if %first -> index { scf.yield %c0 : index } else { scf.yield %n : index }",
            Lanes.MAY_DIFFER,
        ),
    ],
)
def test_values(body, expected):
    uniformity, store = marked(f"{body}\n{MARK.format('%v')}")
    assert uniformity.of(store.operands) == expected


@pytest.mark.parametrize(
    ("around", "expected"),
    [
        ("scf.for %i = %c0 to %n step %c1 { HERE }", Lanes.AGREE),
        ("scf.if %low { HERE }", Lanes.MAY_DIFFER),
        ("scf.for %i = %x to %n step %c1 { HERE }", Lanes.DIFFER),
        ("scf.if %first { scf.for %i = %c0 to %n step %c1 { HERE } }", Lanes.DIFFER),
    ],
)
def test_control_flow(around, expected):
    uniformity, store = marked(around.replace("HERE", MARK.format("%n")))
    assert uniformity.reaching(store) == expected


def test_work_grows_linearly_with_a_wide_branch():
    def calls(width):
        types = ", ".join(["index"] * width)
        side = f"{{ scf.yield {', '.join(['%x'] * width)} : {types} }}"
        module = kernel(f"%r:{width} = scf.if %first -> ({types}) {side} else {side}")
        return calls_made(Uniformity, module, 32)

    assert calls(400) < 2.2 * calls(200)
