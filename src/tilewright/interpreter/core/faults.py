"""The ways in which a run ends early."""

from xdsl.ir import Operation

from tilewright.ir.diagnostics import IRError


class Fault(Exception):
    """Raised by an op's meaning. The machine adds the op, as a `RunError`."""


class Undefined(Fault):
    """The program has undefined behaviour on these inputs."""


class Unsupported(Fault):
    """The interpreter has no meaning for this."""


class LimitReached(Fault):
    """The program needs more steps or memory than it was given."""


class RunError(IRError):
    def __init__(self, op: Operation, fault: Fault) -> None:
        super().__init__(op, str(fault))
        self.fault = fault
