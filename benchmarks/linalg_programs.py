"""The programs that linalg_speed.py times, each with its arguments and its result in float64."""

from collections.abc import Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

DTYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "i8": np.int8}

_SILU = """%one = arith.constant 1.0 : f32
    %negated = arith.negf %z : f32
    %power = math.exp %negated : f32
    %divisor = arith.addf %power, %one : f32
    %r = arith.divf %z, %divisor : f32"""


@dataclass(frozen=True)
class Case:
    text: str  # of `@main`
    arguments: Sequence[np.ndarray]
    expected: np.ndarray


class _Writer:
    """Values are (name, shape, element). A size of None is that of `%m`."""

    def __init__(self):
        self.lines, self.parameters = [], []

    def argument(self, shape, element="f32"):
        self.parameters.append(value := (f"%arg{len(self.parameters)}", shape, element))
        if None in shape:
            self.lines += ["%c0 = arith.constant 0 : index"]
            self.lines += [f"%m = tensor.dim {value[0]}, %c0 : {_type(value)}"]
        return value

    def op(self, shape, element, text):
        value = f"%v{len(self.lines)}", shape, element
        self.lines.append(f"{value[0]} = {text.replace('$type', _type(value))}")
        return value

    def empty(self, shape, element="f32"):
        return self.op(shape, element, f"tensor.empty({'%m' * (None in shape)}) : $type")

    def contraction(self, name, maps, x, w, shape, element="f32"):
        zero = self.op(
            (), element, f"arith.constant {'0.0' if element == 'f32' else 0} : {element}"
        )
        empty = self.empty(shape, element)
        zeros = self.op(shape, element, f"linalg.fill ins({zero[0]} : {element}) {_outs(empty)}")
        return self.op(shape, element, f"{name} {_maps(maps)} {_ins(x, w)} {_outs(zeros)}")

    def generic(self, maps, ins, body):
        """`body` computes %r from %a0, %a1 and so on."""
        out = self.empty(shape := ins[0][1])
        iterators = ", ".join(['"parallel"'] * len(shape))
        arguments = ", ".join(f"%a{i}: {each[2]}" for i, each in enumerate((*ins, out)))
        traits = f"{{{_maps(maps)}, iterator_types = [{iterators}]}}"
        region = f"{{\n  ^bb0({arguments}):\n    {body}\n    linalg.yield %r : f32\n  }}"
        operands = f"{_ins(*ins)} outs({out[0]} : $type)"
        return self.op(shape, "f32", f"linalg.generic {traits} {operands} {region} -> $type")

    def linear(self, x, n, element, silu):
        """With weights as [N, K], which is how torch holds them."""
        sums = "i32" if element == "i8" else "f32"
        w, bias = self.argument((n, x[1][1]), element), self.argument((n,), sums)
        y = self.contraction("linalg.matmul", "mnk: mk nk mn", x, w, (x[1][0], n), sums)
        body = "%z = arith.addf %a0, %a1 : f32"
        if element == "i8":
            body = "%whole = arith.addi %a0, %a1 : i32\n    %z = arith.sitofp %whole : i32 to f32"
        body = f"{body}\n    {_SILU}" if silu else body.replace("%z", "%r")
        return self.generic("mn: mn n mn", [y, bias], body)

    def text(self, result):
        listed = ", ".join(f"{each[0]}: {_type(each)}" for each in self.parameters)
        lines = "\n  ".join([*self.lines, f"return {result[0]} : {_type(result)}"])
        return f"func.func @main({listed}) -> {_type(result)} {{\n  {lines}\n}}\n"


def _type(value):
    return f"tensor<{'x'.join([*(str(size or '?') for size in value[1]), value[2]])}>"


def _ins(*values):
    return f"ins({', '.join(v[0] for v in values)} : {', '.join(map(_type, values))})"


def _outs(value):
    return f"outs({value[0]} : $type) -> $type"


def _maps(maps):
    """As in "mnk: mk kn mn"."""
    loops, *operands = (", ".join(word.rstrip(":")) for word in maps.split())
    return f"indexing_maps = [{', '.join(f'affine_map<({loops}) -> ({o})>' for o in operands)}]"


def _numbers(seed, shape, element="f32", scale=1.0):
    rng = np.random.default_rng(seed)
    if element == "i8":
        return rng.integers(-128, 128, shape, np.int8)
    return (rng.standard_normal(shape, np.float32) * np.float32(scale)).astype(DTYPES[element])


def _linear(x, w, bias):
    return x.astype("f8") @ w.astype("f8").T + bias


@np.errstate(over="ignore")
def _silu(z):
    return z / (1 + np.exp(-z))


def layer(element, m, n, k):
    """silu(x @ w.T + bias), with a dynamic M."""
    w = _Writer()
    text = w.text(w.linear(w.argument((None, k), element), n, element, silu=True))
    bias = _numbers(2, n, "i8").astype(np.int32) if element == "i8" else _numbers(2, n)
    arguments = _numbers(0, (m, k), element), _numbers(1, (n, k), element, k**-0.5), bias
    return Case(text, arguments, _silu(_linear(*arguments)))


def mlp(m, width, hidden, *, is_dynamic=False):
    w = _Writer()
    inner = w.linear(w.argument((None if is_dynamic else m, width)), hidden, "f32", silu=True)
    text = w.text(w.linear(inner, width, "f32", silu=False))
    x = _numbers(0, (m, width))
    up = _numbers(1, (hidden, width), scale=width**-0.5), _numbers(2, hidden)
    down = _numbers(3, (width, hidden), scale=hidden**-0.5), _numbers(4, width)
    return Case(text, (x, *up, *down), _linear(_silu(_linear(x, *up)), *down))


def attention(heads, length, depth):
    """softmax(q @ k.T / sqrt(depth)) @ v"""
    w, shape, square = _Writer(), (heads, length, depth), (heads, length, length)
    q, k, v = (w.argument(shape) for _ in range(3))
    scores = w.contraction("linalg.batch_matmul", "bmnk: bmk bnk bmn", q, k, square)
    body = f"%scale = arith.constant {depth**-0.5:.9e} : f32\n    %r = arith.mulf %a0, %scale : f32"
    scaled, empty = w.generic("bmn: bmn bmn", [scores], body), w.empty(square)
    weights = w.op(square, "f32", f"linalg.softmax dimension(2) {_ins(scaled)} {_outs(empty)}")
    text = w.text(w.contraction("linalg.batch_matmul", "bmnk: bmk bkn bmn", weights, v, shape))
    q, k, v = arguments = [_numbers(seed, shape) for seed in range(3)]
    powers = np.exp(q.astype("f8") @ k.astype("f8").mT * depth**-0.5)
    return Case(text, arguments, powers / powers.sum(-1, keepdims=True) @ v)
