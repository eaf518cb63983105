"""Errors that point into the user's IR."""

from xdsl.ir import Operation

from tilewright.errors import Error


class IRError(Error):
    """An error at the place in the source that an op came from."""

    def __init__(self, op: Operation, message: str) -> None:
        super().__init__(message)
        self.location = op.location
