"""Unstructured control flow. All threads must take the same way."""

from tilewright.dialects import cf
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.machine import Jump, Machine
from tilewright.interpreter.core.meanings import means


def _follow(m: Machine, op: cf.Branching, edge: int) -> Jump:
    block, values = op.edges()[edge]
    return Jump(block, m.values(values))


@means("cf.br")
def branch(m: Machine, op: cf.BranchOp) -> Jump:
    return _follow(m, op, 0)


@means("cf.cond_br")
def conditional_branch(m: Machine, op: cf.ConditionalBranchOp) -> Jump:
    return _follow(m, op, 1 - m.uniform(m.known(op.cond, "a branch"), "an unstructured branch"))


@means("cf.switch")
def switch(m: Machine, op: cf.SwitchOp) -> Jump:
    kind = m.kind(op.flag)
    flag = m.uniform(kind.to_bits(m.known(op.flag, "a branch")), "an unstructured branch")
    cases = [case % 2**kind.bits for case in op.cases()]
    return _follow(m, op, cases.index(flag) + 1 if flag in cases else 0)


@means("cf.assert")
def assert_(m: Machine, op: cf.AssertOp) -> None:
    if m.faults(~m.known(op.arg, "an assertion")):
        raise Undefined(f"assertion failed: {op.msg.data}")
