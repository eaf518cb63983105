"""Structured control flow. Threads that disagree take their paths in turn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation

from tilewright.dialects import scf
from tilewright.dialects.scf.parallel import ForallOp, ParallelOp
from tilewright.interpreter.core.divergence import (
    joined,
    points,
    ran_in_lockstep,
    run_cases,
    run_loop,
)
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.meanings import does_nothing, means

does_nothing("scf.yield", "scf.condition", "scf.reduce", "scf.reduce.return")


@means("scf.execute_region")
def execute_region(m: Machine, op: scf.ExecuteRegionOp) -> list[Any]:
    return m.run(op.region)


@means("scf.if")
def if_(m: Machine, op: scf.IfOp) -> list[Any]:
    condition = m.known(op.cond, "a branch")
    return run_cases(m, [(condition, op.true_region), (~condition, op.false_region)])


@means("scf.index_switch")
def index_switch(m: Machine, op: scf.IndexSwitchOp) -> list[Any]:
    chosen, cases = m.known(op.arg, "a branch"), op.cases.get_values()
    matches = [
        (chosen == case, region) for case, region in zip(cases, op.case_regions, strict=True)
    ]
    return run_cases(m, [*matches, (~np.isin(chosen, cases), op.default_region)])


@means("scf.for")
def for_(m: Machine, op: scf.ForOp) -> list[Any]:
    kind = m.kind(op.lb)
    read = kind.signed if op.unsigned is None else kind.to_bits
    start, stop, step = (read(m.known(v, "a loop bound")) for v in (op.lb, op.ub, op.step))
    if m.faults((step <= 0) & (start < stop)):
        raise Undefined("the step of this loop is not positive")
    return run_loop(m, op.body, kind, (start, stop, step), m.values(op.iter_args))


@means("scf.while")
def while_(m: Machine, op: scf.WhileOp) -> list[Any]:
    carried, running, results = m.values(op.arguments), np.ones(1, bool), None
    while True:
        with m.only(running):
            condition, *passed = m.run(op.before_region, carried)
            results = passed if results is None else joined(running, passed, results)
            running = running & m.known(condition, "a loop condition")
        m.spend(steps=HEAVY)
        if not m.any(running):
            return results
        with m.only(running):
            carried = m.run(op.after_region, passed)


def _ranges(m: Machine, bounds: Sequence[Sequence[Any]]) -> list[range]:
    """Of a parallel loop."""

    def number(bound: Any) -> int:
        is_static = isinstance(bound, int)
        return bound if is_static else m.uniform(m.known(bound, "a loop bound"), "a loop bound")

    triples = [[number(bound) for bound in triple] for triple in zip(*bounds, strict=True)]
    if any(step <= 0 for _, _, step in triples):
        raise Undefined("a step of this loop is not positive")

    return [range(*triple) for triple in triples]


@means("scf.parallel")
def parallel(m: Machine, op: ParallelOp) -> list[Any]:
    totals, reduce = m.values(op.initial), op.body.block.last_op
    assert reduce is not None
    ranges = _ranges(m, (op.lower_bounds, op.upper_bounds, op.steps))
    if not totals and ran_in_lockstep(m, op.body, ranges):
        return []
    for point in points(m, ranges):
        pairs = zip(reduce.regions, totals, m.run(op.body, point), strict=True)
        totals = [m.run(region, [total, term])[0] for region, total, term in pairs]
    return totals


@means("scf.forall")
def forall(m: Machine, op: ForallOp) -> list[Any]:
    outputs = m.values(op.outputs)
    for point in points(m, _ranges(m, op.bounds())):
        m.run(op.body, [*point, *outputs])
        outputs = m.values(op.body.block.args[len(point) :])
    return outputs


@means("scf.forall.in_parallel")
def in_parallel(m: Machine, op: Operation) -> None:
    for insertion in op.regions[0].ops:
        m.execute(insertion)
