"""Passes in sequence, as `mlir-opt` spells them: `builtin.module(func.func(cse), a{b=1 c})`."""

import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.traits import IsolatedFromAbove

from tilewright.errors import Error
from tilewright.ir.diagnostics import IRError, LocatedError
from tilewright.ir.limits import MAX_NESTING, room_for_ir
from tilewright.ir.registry import find_op
from tilewright.ir.traversal import children, name_of
from tilewright.ir.verification import verify
from tilewright.transforms.catalog import create_pass
from tilewright.transforms.rewrite import Pass, Remark, ignore_remark

_ANY = "any"  # an anchor for every op that is isolated from above
_TOKEN = re.compile(r"\{[^{}]*\}|[\w.$-]+|\S")
_NAME = re.compile(r"[\w.$-]+")


@dataclass(frozen=True)
class Pipeline:
    """Steps for ops named `anchor`. A nested pipeline runs on their direct children."""

    steps: tuple["Pass | Pipeline", ...]
    anchor: str = "builtin.module"

    @room_for_ir()
    def run(
        self,
        op: Operation,
        remark: Remark = ignore_remark,
        *,
        after_each: Callable[[Pass, Operation], None] = lambda step, op: None,
        verify_each: bool = True,
    ) -> None:
        """Change `op` in place. `after_each` sees each pass with the op that it has just run on."""
        if not self._runs_on(op):
            raise IRError(op, f"can't run '{self.anchor}' pass manager on '{name_of(op)}' op")
        for step in self.steps:
            if isinstance(step, Pipeline):
                for child in filter(step._runs_on, children(op)):
                    step.run(child, remark, after_each=after_each, verify_each=verify_each)
                continue
            step.run(op, remark)
            if verify_each:
                _verify_after(step, op)
            after_each(step, op)

    def _runs_on(self, op: Operation) -> bool:
        if self.anchor == _ANY:
            return op.has_trait(IsolatedFromAbove, value_if_unregistered=False)
        return name_of(op) == self.anchor


def _verify_after(step: Pass, op: Operation) -> None:
    try:
        verify(op)
    except IRError as error:
        message = f"{step.name} produced invalid IR: {error.diagnostic.message}"
        raise LocatedError(error.diagnostic.position, message) from None


@room_for_ir()
def parse_pipeline(text: str) -> Pipeline:
    tokens = deque([*_TOKEN.findall(text), ""])
    pipeline = _step(tokens, 0)
    if not isinstance(pipeline, Pipeline):
        raise Error(f"a pass pipeline starts with the op that it runs on: 'builtin.module({text})'")
    if tokens[0]:
        raise _unexpected(tokens[0], "nothing more")
    return pipeline


def _step(tokens: deque[str], depth: int) -> Pass | Pipeline:
    name = tokens.popleft()
    if not _NAME.fullmatch(name):
        raise _unexpected(name, "the name of a pass or an op")
    if tokens[0] != "(":
        return create_pass(name, tokens.popleft()[1:-1] if tokens[0][1:].endswith("}") else "")
    _check_anchor(name)
    if depth == MAX_NESTING:
        raise Error(f"the pass pipeline is nested more than {MAX_NESTING} deep")
    tokens.popleft()
    steps = [] if tokens[0] == ")" else [_step(tokens, depth + 1)]
    while (token := tokens.popleft()) != ")":
        if token != ",":
            raise _unexpected(token, "',' or ')'")
        steps.append(_step(tokens, depth + 1))
    return Pipeline(tuple(steps), name)


def _check_anchor(name: str) -> None:
    if name == _ANY:
        return
    op_type = find_op(name)
    if op_type is None:
        raise Error(f"the pass pipeline names an unknown op '{name}'")
    if not op_type.has_trait(IsolatedFromAbove):
        raise Error(f"passes cannot run on '{name}', which is not isolated from above")


def _unexpected(token: str, expected: str) -> Error:
    found = f"'{token}'" if token else "its end"
    return Error(f"expected {expected} in the pass pipeline, but found {found}")
