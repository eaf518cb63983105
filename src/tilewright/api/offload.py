"""`tw.linear` and `tw.grouped_linear` on any target but the host, and in the emulator."""

from tilewright.api.groups import Groups
from tilewright.api.operands import Operands, kernel_format
from tilewright.errors import Error
from tilewright.formats.catalog import FORMATS
from tilewright.formats.panels import Panels
from tilewright.formats.record import Format
from tilewright.runtime.signature import Linear
from tilewright.targets.catalog import find_target
from tilewright.targets.convention import Call
from tilewright.targets.target import Target


def offload(operands: Operands, target: object, *, emulate: bool, threads: int = 1) -> None:
    """Fill `operands.y`."""
    chosen, read = _target_for(operands, target, emulate)
    if operands.y.size:
        call = _call(operands, read, threads)
        if emulate:
            chosen.emulate(call)
        else:
            chosen.runner.run(chosen, call)


def offload_groups(groups: Groups, target: object, *, emulate: bool, threads: int = 1) -> None:
    """Fill `groups.whole.y`."""
    chosen, read = _target_for(groups.whole, target, emulate)
    if calls := [_call(each, read, threads) for each in groups.each()]:
        if emulate:
            chosen.emulate_groups(calls)
        else:
            chosen.runner.run_groups(chosen, calls)


def _target_for(operands: Operands, name: object, emulate: bool) -> tuple[Target, Format]:
    """The target, and the format in which its kernel reads x."""
    target = find_target(name)
    read = kernel_activations(target, operands.weights, operands.given, operands.activations)
    if not emulate:
        target.runner.require_hardware(target)
    return target, read


def _call(operands: Operands, read: Format, threads: int) -> Call:
    if isinstance(w := operands.w, Panels) and w.order is not None:
        operands = operands.in_packed_order(w.order)  # which rounds x
        read = read if read.is_plain else FORMATS["f32"]
    spec = Linear(operands.weights, read, operands.bias is not None, epilogue=operands.epilogue)
    return Call(spec, operands.x_for(read), operands.w, operands.bias, operands.y, threads)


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
