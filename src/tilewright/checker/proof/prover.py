"""From a finding that trials have left open, to a proof, a bound or a counterexample."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from xdsl.dialects.builtin import DYNAMIC_INDEX

from tilewright.checker.execution import Version
from tilewright.checker.functions import Function, is_kernel, reachable_ops
from tilewright.checker.inputs import Inputs
from tilewright.checker.proof.arguments import SMALL, Argument, argument
from tilewright.checker.proof.behaviour import Behaviour, agreement, yields_something
from tilewright.checker.proof.branches import TRIPS
from tilewright.checker.proof.machine import SymbolicMachine
from tilewright.checker.proof.models import MODELS
from tilewright.checker.proof.terms.arrays import NotConstant
from tilewright.checker.proof.terms.core import (
    Number,
    Pool,
    Unprovable,
    all_of,
    conjuncts,
    not_,
)
from tilewright.checker.proof.terms.encodings import parts_of
from tilewright.checker.proof.terms.integers import absolute, at_most
from tilewright.checker.proof.terms.solver import Solution, Solver
from tilewright.checker.trials import Plan, replay
from tilewright.checker.uses import depends_on_vscale
from tilewright.checker.verdicts import Finding
from tilewright.interpreter.calling import entering
from tilewright.interpreter.core.faults import RunError
from tilewright.interpreter.core.kinds import is_opaque
from tilewright.interpreter.core.options import Options
from tilewright.ir import types
from tilewright.ir.traversal import name_of

_WORK = 100_000  # for one function: about one unit for each term that is made
_VSCALES = 1, 2, 4, 8, 16
_SIZE = 3  # of each dynamic dimension, where they must be constants
_TIDY = 64  # elements in an argument of a counterexample, if that many are enough
_NO_INPUT = "no input was found on which BEFORE is defined"
_LOOPS = ("scf.for", "scf.forall", "scf.parallel", "affine.for", "affine.parallel")


class _Counterexample(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


def with_proof(finding: Finding, before: Version, after: Version, plan: Plan) -> Finding:
    """`finding` is `same` or `undecided`."""
    try:
        with entering(before.function):
            bounds = _Prover(finding, before, after, plan).bounds()
    except _Counterexample as found:
        trials = finding.trials + 1
        return replace(found.finding, trials=trials, discarded=finding.discarded, line=finding.line)
    except (Unprovable, RunError) as why:
        reason = str(why.fault if isinstance(why, RunError) else why)
        return replace(finding, unproved=reason)
    if bounds:
        return replace(finding, bound=", and ".join(bounds))
    return replace(finding, kind="same", reason="", inputs=None, proved=True)


class _Prover:
    def __init__(self, finding: Finding, before: Version, after: Version, plan: Plan) -> None:
        self.finding, self.before, self.after, self.plan = finding, before, after, plan
        self.names = {
            name_of(op) for each in (before, after) for op in reachable_ops(each.function)
        }
        self.types = before.function.function_type.inputs.data
        self.is_scalable = any(depends_on_vscale(each.function) for each in (before, after))
        self.work, self.solver = _WORK, Solver()
        self.has_valid_input = finding.kind == "same" and finding.trials > 0

    def bounds(self) -> list[str]:
        """Those under which the versions agree."""
        self._require_models()
        found = ["vscale is 1, 2, 4, 8 or 16"] if self.is_scalable else []
        for vscale in _VSCALES if self.is_scalable else (1,):
            found += self._bounds_at(vscale)
        if not self.has_valid_input:  # then anything would agree with it
            raise Unprovable(_NO_INPUT)
        return list(dict.fromkeys(found))

    def _require_models(self) -> None:
        functions = self.before.function, self.after.function
        if functions[0].function_type != functions[1].function_type:
            raise Unprovable("its signature has changed")
        if (opaque := next(filter(is_opaque, self.types), None)) is not None:
            raise Unprovable(f"there is no model of an argument of type {opaque}")
        if any(map(is_kernel, functions)):
            raise Unprovable("there is no model of a kernel's threads")
        if missing := sorted(self.names - MODELS.keys()):
            raise Unprovable(f"there is no model of {missing[0]}")
        if _alignments(functions[1]) - _alignments(functions[0]):
            raise Unprovable("there is no model of an alignment that only AFTER relies on")
        if _assertions(functions[0]) - _assertions(functions[1]):
            raise Unprovable("AFTER lacks an assertion, and where one fails nothing is compared")
        buffers = sum(type.name == "memref" for type in self.types)
        if self.plan.alias and buffers + ("memref.get_global" in self.names) > 1:
            raise Unprovable("there is no model of arguments that overlap")

    def _bounds_at(self, vscale: int) -> list[str]:
        attempt = partial(self._attempt, vscale)
        if not self.names.isdisjoint(_LOOPS):
            with suppress(Unprovable):
                return attempt(None, by_induction=True)
        try:
            return attempt(None, by_induction=False)
        except NotConstant:
            if not any(DYNAMIC_INDEX in types.shape_of(type) for type in self.types):
                raise
        return [f"each dynamic size is {_SIZE}", *attempt(_SIZE, by_induction=False)]

    def _attempt(self, vscale: int, size: int | None, *, by_induction: bool) -> list[str]:
        pool = Pool(self.work)
        try:
            return self._compared(pool, vscale, size, by_induction)
        finally:
            self.work = pool.work

    def _compared(self, pool: Pool, vscale: int, size: int | None, by_induction: bool) -> list[str]:
        lanes = max(self.before.lanes, self.after.lanes)
        arguments = [argument(pool, *each, vscale, size) for each in enumerate(self.types)]
        machine = partial(SymbolicMachine, pool, MODELS, lanes=lanes, by_induction=by_induction)
        first, second = (machine(Options(vscale, is_lenient=each)) for each in (False, True))
        before = Behaviour(first, self.before, self.after, arguments)
        after = Behaviour(second, self.after, self.before, arguments)
        if before.results is None and not self.is_scalable:
            raise Unprovable(_NO_INPUT)
        valid = conjuncts([*(fact for each in arguments for fact in each.facts), *first.safe])
        within, known = all_of([first.within_bound, second.within_bound]), set(valid)
        doubtful = [each for each in conjuncts(agreement(before, after, pool)) if each not in known]
        wrong, bounds = [*valid, within, not_(all_of(doubtful))], []
        if self.solver.solve(wrong) is not None:
            self._refute(wrong, before, arguments)
            bounds.append(f"inputs are ordinary: sizes and indices up to {SMALL}, and no overlap")
        if second.chose_an_order and not by_induction:
            raise Unprovable("AFTER has parallel loops that do not match BEFORE's")
        if self.solver.may_hold([*valid, not_(within)]):
            bounds.append(f"no loop of variable length takes over {TRIPS} trips")
        if not self.has_valid_input:
            witness = [*valid, within, *first.last_trips, yields_something(before)]
            self.has_valid_input = self.solver.solve(witness) is not None
        return bounds

    def _refute(self, wrong: list[Number], before: Behaviour, arguments: list[Argument]) -> None:
        """Returns only if the versions differ on no ordinary input."""
        plain = [*wrong, *self._plainness(arguments, wrong, SMALL)]
        if (solution := self.solver.solve(plain)) is None:
            return
        if not before.machine.last_trips:  # no input need lead to the states of an induction
            tidy = [*plain, *self._plainness(arguments, wrong, _TIDY), yields_something(before)]
            with suppress(Unprovable):
                solution = self.solver.solve(tidy) or solution
            self._reproduce(solution, arguments, before.machine.vscale)
        raise Unprovable("the solver found a difference that the interpreter does not show")

    def _plainness(
        self, arguments: list[Argument], wrong: list[Number], limit: int
    ) -> Iterator[Number]:
        for each in arguments:
            yield from each.plainness(limit)
        # Passes take it that loop bounds and affine maps do not overflow, though ours wrap around.
        if any(name.startswith(("affine.", *_LOOPS)) for name in self.names):
            indices = {each.position for each in arguments if each.kind.type == types.INDEX}
            for term in parts_of(wrong):
                if term.op == "unknown" and _position(term.data[0]) in indices:
                    yield at_most(absolute(term), limit)

    def _reproduce(self, solution: Solution, arguments: list[Argument], vscale: int) -> None:
        given = [each.concrete(solution) for each in arguments]
        buffers = {position: data for position, (_, data) in enumerate(given) if data is not None}
        inputs = Inputs(
            tuple(each for each, _ in given), buffers, vscale if self.is_scalable else None
        )
        if 4 * sum(data.nbytes for data in inputs.arrays().values()) > self.plan.max_memory:
            raise Unprovable("a counterexample would be too large to run")
        assert self.finding.function is not None
        shown = replay(self.finding.function, self.before, self.after, self.plan, inputs)
        if shown.kind == "differs":
            raise _Counterexample(shown)


def _alignments(function: Function) -> Counter[object]:
    """Those that its ops take for granted. Where a buffer starts is no part of the formula."""
    users = (op for op in reachable_ops(function) if not op.name.startswith("memref.alloc"))
    return Counter(op.properties["alignment"] for op in users if "alignment" in op.properties)


def _assertions(function: Function) -> set[object]:
    return {op.properties["msg"] for op in reachable_ops(function) if op.name == "cf.assert"}


def _position(name: object) -> object:
    """Of the argument whose element has this name."""
    return name[0] if isinstance(name, tuple) and len(name) == 2 else name
