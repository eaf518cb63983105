"""What a kernel does to each result before it stores it, as IR text. `kernels/` vectorizes it."""

from dataclasses import dataclass
from functools import cache
from math import pi, sqrt

from tilewright.errors import Error, choose
from tilewright.formats.dtypes import BF16, F16, F32, I32, DType


@dataclass(frozen=True)
class Operand:
    """A further input, as a dense row-major array."""

    name: str
    dtype: DType
    axes: str  # of y, along which it changes: "mn", "m", "n" or none


@dataclass(frozen=True)
class Epilogue:
    """y = function(sum + bias, *operands), rounded to `output`.

    `function` is a `func.func` of elementwise ops on scalars, whose first argument has the type of
    the sums or is f32. Its result is a float unless the sums are integers.
    """

    output: DType
    name: str | None = None
    function: str | None = None
    operands: tuple[Operand, ...] = ()


# gelu's two forms are written so that nothing cancels for a negative x.
ACTIVATIONS = {
    "relu": """
        %zero = arith.constant 0.0 : f32
        %is_negative = arith.cmpf olt, %x, %zero : f32
        %y = arith.select %is_negative, %zero, %x : f32""",
    "gelu": f"""
        %half = arith.constant 0.5 : f32
        %factor = arith.constant {-sqrt(0.5)} : f32
        %scaled = arith.mulf %x, %factor : f32
        %tail = math.erfc %scaled : f32
        %gate = arith.mulf %half, %tail : f32
        %y = arith.mulf %x, %gate : f32""",
    "gelu_tanh": f"""
        %one = arith.constant 1.0 : f32
        %linear = arith.constant {-2 * sqrt(2 / pi)} : f32
        %cubic = arith.constant {-2 * sqrt(2 / pi) * 0.044715} : f32
        %square = arith.mulf %x, %x : f32
        %curve = arith.mulf %square, %cubic : f32
        %slope = arith.addf %curve, %linear : f32
        %exponent = arith.mulf %x, %slope : f32
        %power = math.exp %exponent : f32
        %divisor = arith.addf %power, %one : f32
        %y = arith.divf %x, %divisor : f32""",
    "silu": """
        %one = arith.constant 1.0 : f32
        %exponent = arith.negf %x : f32
        %power = math.exp %exponent : f32
        %divisor = arith.addf %power, %one : f32
        %y = arith.divf %x, %divisor : f32""",
}
_INTEGER_ACTIVATIONS = {
    "relu": """
        %zero = arith.constant 0 : i32
        %y = arith.maxsi %x, %zero : i32""",
}
EPILOGUE_NAMES = tuple(ACTIVATIONS)
OUTPUTS = {"f32": F32, "f16": F16, "bf16": BF16, "i32": I32}


def choose_epilogue(name: object, out_dtype: object, sums: DType) -> Epilogue | None:
    """From a user's options. None if the sums are stored as they are."""
    if name is not None:
        name = choose("epilogue", name, {each: each for each in ACTIVATIONS})
    return _epilogue(name, None if out_dtype is None else _output(out_dtype), sums)


def _output(out_dtype: object) -> DType:
    """By our name for it, or as a dtype of NumPy, ml_dtypes or torch."""
    name = str(getattr(out_dtype, "__name__", out_dtype)).lower().removeprefix("torch.")
    spellings = {dtype.name: short for short, dtype in OUTPUTS.items()}
    output: DType = choose("out_dtype", spellings.get(name, name), OUTPUTS)
    return output


@cache
def _epilogue(name: str | None, output: DType | None, sums: DType) -> Epilogue | None:
    is_exact = sums == I32 and (name is None or name in _INTEGER_ACTIVATIONS)
    if output is None:
        output = I32 if is_exact else F32
    if output.kind == "i" and not is_exact:
        cause = f"{name} gives floats" if sums == I32 else "these products are summed in floats"
        raise Error(f"out_dtype cannot be i32: {cause}")
    if name is None:
        return None if output == sums else Epilogue(output)
    type, body = ("i32", _INTEGER_ACTIVATIONS[name]) if is_exact else ("f32", ACTIVATIONS[name])
    function = f"func.func @{name}(%x: {type}) -> {type} {{{body}\n return %y : {type}\n}}"
    return Epilogue(output, name, function)
