"""`tw.linear` on any target but the host, and in the emulator."""

from tilewright.api.operands import Operands
from tilewright.errors import Error
from tilewright.formats.catalog import FORMATS, Format
from tilewright.formats.quantize import round_activations
from tilewright.runtime.signature import Linear
from tilewright.targets.catalog import find_target
from tilewright.targets.convention import Call
from tilewright.targets.target import Target

_F32 = FORMATS["f32"]


def offload(operands: Operands, target: object, *, emulate: bool, threads: int = 1) -> None:
    """Fill `operands.y`."""
    chosen, x, named = find_target(target), operands.x, operands.activations
    read = kernel_activations(chosen, operands.weights, operands.given, named)
    if not emulate:
        chosen.runner.require_hardware(chosen)
    if not operands.y.size:
        return
    if named is not None and named is not read:
        x = round_activations(x, named)
    spec = Linear(operands.weights, read, operands.bias is not None)
    call = Call(spec, x, operands.w, operands.bias, operands.y, threads)
    if emulate:
        chosen.emulate(call)
    else:
        chosen.runner.run(chosen, call)


def kernel_activations(
    target: Target, weights: Format, given: Format, named: Format | None
) -> Format:
    """The format in which the kernel reads x: the one that x is to have, or f32, which holds it."""
    wanted, supported = named or given, target.operands.get(weights.name, ())
    if wanted.name not in supported and _F32.name in supported:
        return _F32
    try:
        return target.activations_for(weights, wanted)
    except Error as error:
        if named is None and supported and not given.is_integer:
            raise Error(f"{error}. To round x, name one as activations") from None
        raise
