"""`tw.linear` on any target but the host, and in the emulator."""

from tilewright.api.operands import Operands, kernel_format
from tilewright.errors import Error
from tilewright.formats.catalog import Format
from tilewright.runtime.signature import Linear
from tilewright.targets.catalog import find_target
from tilewright.targets.convention import Call
from tilewright.targets.target import Target


def offload(operands: Operands, target: object, *, emulate: bool, threads: int = 1) -> None:
    """Fill `operands.y`."""
    chosen = find_target(target)
    read = kernel_activations(chosen, operands.weights, operands.given, operands.activations)
    if not emulate:
        chosen.runner.require_hardware(chosen)
    if not operands.y.size:
        return
    spec = Linear(operands.weights, read, operands.bias is not None)
    call = Call(spec, operands.x_for(read), operands.w, operands.bias, operands.y, threads)
    if emulate:
        chosen.emulate(call)
    else:
        chosen.runner.run(chosen, call)


def kernel_activations(
    target: Target, weights: Format, given: Format, named: Format | None
) -> Format:
    """`kernel_format`, if the target has a kernel for it."""
    supported = target.operands.get(weights.name, ())
    try:
        return target.activations_for(weights, kernel_format(supported, named or given))
    except Error as error:
        if named is None and supported and not given.is_integer:
            raise Error(f"{error}. To round x, name one as activations") from None
        raise
