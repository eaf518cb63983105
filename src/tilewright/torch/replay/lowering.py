"""The steps for each recorded op. One with no rule here, or whose rule declines, runs in torch."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any
from weakref import proxy

import torch
from torch import Tensor

from tilewright.api.gemvs import Product, kernel_for
from tilewright.api.steps import COPY, gemv_step, sum_step, weight_words
from tilewright.formats.dtypes import F32
from tilewright.formats.weights import Weights
from tilewright.runtime.epilogues import ACTIVATIONS
from tilewright.runtime.signature import GEMV_ROWS
from tilewright.torch.operators import module_of
from tilewright.torch.replay.program import FLOATS, Program, like_dense
from tilewright.torch.replay.recording import Op, storage_of, tensors_in

_ONE = "%one = arith.constant 1.0 : f32"
_SQUARE = "%square = arith.mulf %x, %x : f32"
_DIVIDE = "%y = arith.divf %x, %a : f32"
# By torch's name, each with its number of operands: %x, and then %a.
_ELEMENTWISE = {
    "add": (2, "%y = arith.addf %x, %a : f32"),
    "sub": (2, "%y = arith.subf %x, %a : f32"),
    "rsub": (2, "%y = arith.subf %a, %x : f32"),
    "mul": (2, "%y = arith.mulf %x, %a : f32"),
    "div": (2, _DIVIDE),
    "neg": (1, "%y = arith.negf %x : f32"),
    "tanh": (1, "%y = math.tanh %x : f32"),
    "rsqrt": (1, f"{_ONE}\n%root = math.sqrt %x : f32\n%y = arith.divf %one, %root : f32"),
    "sigmoid": (
        1,
        f"""{_ONE}
        %exponent = arith.negf %x : f32
        %power = math.exp %exponent : f32
        %divisor = arith.addf %power, %one : f32
        %y = arith.divf %one, %divisor : f32""",
    ),
    "relu": (1, ACTIVATIONS["relu"]),
    "silu": (1, ACTIVATIONS["silu"]),
}
_POWERS = {2: "%y = arith.mulf %x, %x : f32", 3: f"{_SQUARE}\n%y = arith.mulf %square, %x : f32"}
_CLAMP = "%raised = arith.maximumf %x, %a : f32\n%y = arith.minimumf %raised, %b : f32"


def lower(program: Program, op: Op) -> None:
    operator = op.operator
    name = operator.name().partition(".")[0].removeprefix("aten::").removesuffix("_")
    has_out = any(each.is_out for each in operator._schema.arguments)
    rule = None if has_out else _RULES.get(name)
    if not (rule and rule(program, op.result, *op.args, **op.kwargs)):
        program.pause(_in_torch(op))


def _in_torch(op: Op) -> Callable[[], object]:
    call = partial(op.operator, *op.args, **op.kwargs)
    read = set(map(storage_of, tensors_in(op.operands)))
    is_one = isinstance(op.result, Tensor)
    results = enumerate([op.result] if is_one else op.result or ())
    made = [(i, y) for i, y in results if y is not None and storage_of(y) not in read]

    def run() -> None:
        fresh = [call()] if is_one else call()
        for index, target in made:
            target.copy_(fresh[index])

    return run


def _elementwise(count: int, body: str, p: Program, y: Tensor, *args: Any, **options: Any) -> bool:
    """Options such as `alpha` and `rounding_mode` are left to torch."""
    return len(args) == count and not options and p.elementwise(body, args, y)


def _power(p: Program, y: Tensor, x: Any, exponent: Any) -> bool:
    body = None if isinstance(exponent, Tensor) else _POWERS.get(exponent)
    return body is not None and p.elementwise(body, [x], y)


def _gelu(p: Program, y: Tensor, x: Tensor, *, approximate: str = "none") -> bool:
    return p.elementwise(ACTIVATIONS["gelu" if approximate == "none" else "gelu_tanh"], [x], y)


def _clamp(p: Program, y: Tensor, x: Tensor, low: Any = None, high: Any = None) -> bool:
    limits = -inf if low is None else low, inf if high is None else high
    return p.elementwise(_CLAMP, [x, *limits], y)


def _converted(p: Program, y: Tensor, x: Tensor, **options: Any) -> bool:
    return p.elementwise(COPY, [x], y)


def _copy(p: Program, y: Tensor, target: Tensor, x: Tensor, *options: Any) -> bool:
    return p.elementwise(COPY, [x], y)


def _concatenate(p: Program, y: Tensor, parts: list[Tensor], axis: int = 0) -> bool:
    parts = [part for part in parts if part.numel()]
    places = y.split([part.shape[axis] for part in parts], axis) if parts else ()
    for part, place in zip(parts, places, strict=True):
        p.copy(part, place)
    return True


def _reduce(
    is_mean: bool, p: Program, y: Tensor, x: Tensor, axes: Any = None, *keep: bool, **options: Any
) -> bool:
    is_last = axes is not None and [*axes] in ([-1], [x.ndim - 1])
    if not is_last or options or x.dtype not in FLOATS or not x.numel():
        return False
    sums = x.new_zeros((*x.shape[:-1], 1), dtype=torch.float32)
    if (step := sum_step(p.array(x), p.array(sums))) is None:
        return False
    p.add(step)
    return p.elementwise(_DIVIDE, [sums.view(y.shape), x.shape[-1] if is_mean else 1], y)


def _has_gemv(w: Weights, activations: str | None, x: Tensor, bias: Any, rows: int) -> bool:
    product = Product(w, bias, activations, None)
    return x.dtype in FLOATS and kernel_for(product, F32, rows, x.shape[-1]) is not None


def _gemv(p: Program, w: Weights, activations: str | None, x: Tensor, bias: Any, y: Tensor) -> int:
    product = Product(p.hold(w), None if bias is None else p.array(bias), activations, None)
    rows, results = (p.array(each.view(-1, each.shape[-1])) for each in (x, y))
    return p.add(gemv_step(rows, product, results, p.threads))


def _linear(p: Program, y: Tensor, x: Tensor, n: int, handle: Tensor, bias: Any) -> bool:
    layer = module_of(handle)
    w, activations = layer.weights, layer.activations
    if not 0 < (rows := x.shape[:-1].numel()) <= GEMV_ROWS:
        return False
    if not (_has_gemv(w, activations, x, bias, rows) and (bias is None or bias.shape == (n,))):
        return False
    sums = like_dense(y)
    _gemv(p, w, activations, p.dense(x), None if bias is None else p.dense(bias), sums)
    p.copy(sums, y)
    return True


def _grouped_linear(
    p: Program, y: Tensor, x: Tensor, n: int, handle: Tensor, bias: Any, stack: str, chosen: Tensor
) -> bool:
    """A GEMV for each row, which is given its expert's weights just before it runs."""
    experts = module_of(handle)
    matrices, activations = p.hold([*experts.weights[stack]]), experts.activations
    if not 0 < 2 * len(x) <= len(matrices) or (
        bias is not None and bias.shape != (len(matrices), n)
    ):
        return False  # with more rows, many share an expert, which should be read once
    if not all(_has_gemv(w, activations, x, bias, 1) for w in matrices):
        return False
    words, numbers, program = list(map(weight_words, matrices)), list[int](), proxy(p)
    rows, sums = p.dense(x), like_dense(y)
    biases = None if bias is None else torch.zeros_like(sums)

    def choose() -> None:
        experts.check_routing(indices := chosen.tolist())
        for number, index in zip(numbers, indices, strict=True):
            program.steps.set_arguments(number, "w", words[index])
        if biases is not None:
            biases.copy_(bias.index_select(0, chosen))

    p.pause(choose)
    for row in range(len(x)):
        offsets = None if biases is None else biases[row]
        numbers.append(_gemv(p, matrices[0], activations, rows[row], offsets, sums[row]))
    p.copy(sums, y)
    return True


_RULES: dict[str, Callable[..., bool]] = {
    **{name: partial(_elementwise, *rule) for name, rule in _ELEMENTWISE.items()},
    "pow": _power,
    "gelu": _gelu,
    "clamp": _clamp,
    "clone": _converted,
    "_to_copy": _converted,
    "copy": _copy,
    "cat": _concatenate,
    "sum": partial(_reduce, False),
    "mean": partial(_reduce, True),
    "tilewright::linear": _linear,
    "tilewright::grouped_linear": _grouped_linear,
}
