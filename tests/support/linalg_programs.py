"""Seeded programs of `linalg` and `tensor` ops, each with arrays to run it on.

Every value is a small whole number, so that sums are exact in any order and results must be equal.
"""

import random
from dataclasses import dataclass
from math import prod

import ml_dtypes
import numpy as np

from support.programs.writer import joined

DTYPES = {
    **{"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16},
    **{"i32": np.int32, "i8": np.int8},
}
_LIMIT = 64  # larger values are clamped before they are used again
_NARROWER = {"f32": ["f32", "f32", "f16", "bf16"], "i32": ["i32", "i8", "i8"]}


@dataclass(frozen=True)
class Program:
    text: str  # of `@f`, which gives a tuple of at least two tensors
    arrays: list[np.ndarray]


def program(seed):
    return _Writer(seed).program()


@dataclass(eq=False)
class _Size:
    number: int
    is_dynamic: bool = False
    name: str | None = None  # of a dynamic size, once a tensor has it

    def __str__(self):
        return self.name if self.is_dynamic else str(self.number)


@dataclass
class _Tensor:
    name: str
    shape: list[_Size]
    element: str
    bound: int = 4  # on its magnitudes

    @property
    def type(self):
        return _type(self.shape, self.element)


def _type(shape, element):
    return f"tensor<{''.join('?x' if s.is_dynamic else f'{s.number}x' for s in shape)}{element}>"


def _group(keyword, tensors):
    if not tensors:
        return ""
    return f"{keyword}({joined(t.name for t in tensors)} : {joined(t.type for t in tensors)})"


def _maps(loops, *operands):
    maps = (f"affine_map<({joined(loops)}) -> ({joined(each)})>" for each in operands)
    return f"indexing_maps = [{joined(maps)}]"


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick, self.chance = self.random.choice, lambda p: self.random.random() < p
        self.element = self.pick(["f32", "f32", "i32"])
        self.is_float, self.is_dynamic = self.element == "f32", self.chance(0.5)
        self.arguments, self.lines = [], []

    def program(self):
        made = [self.argument([self.size() for _ in range(self.pick([1, 2, 2, 2, 3]))])]
        for _ in range(self.random.randint(2, 5)):
            x = made[-1] if self.chance(0.7) else self.pick(made)
            rank, count = len(x.shape), prod(size.number for size in x.shape)
            steps = [step for step, ranks in _STEPS if rank in ranks] if count < 4000 else []
            made.append(self.pick(steps or [_Writer.reduce])(self, self.clamped(x)))
        results = [made[-1], self.pick(made)]
        types = joined(each.type for each in results)
        arguments = joined(f"{each.name}: {each.type}" for each in self.arguments)
        lines = [
            f"func.func @f({arguments}) -> ({types}) {{",
            *self.lines,
            f"return {joined(each.name for each in results)} : {types}",
        ]
        numbers = np.random.default_rng(self.random.getrandbits(32))
        arrays = [
            numbers.integers(-4, 5, [size.number for size in a.shape]).astype(DTYPES[a.element])
            for a in self.arguments
        ]
        return Program("\n  ".join(lines) + "\n}\n", arrays)

    # Sizes and values

    def size(self, numbers=(1, 2, 3, 4, 5, 8, 16, 17, 33)):
        return _Size(self.pick(numbers), self.is_dynamic and self.chance(0.4))

    def define(self, op):
        self.lines.append(f"%v{len(self.lines)} = {op}")
        return f"%v{len(self.lines) - 1}"

    def constant(self, number, type=None):
        type = type or self.element
        return self.define(f"arith.constant {float(number) if type == 'f32' else number} : {type}")

    def measured(self, tensor):
        for axis, size in enumerate(tensor.shape):
            if size.is_dynamic and size.name is None:
                at = self.constant(axis, "index")
                size.name = self.define(f"tensor.dim {tensor.name}, {at} : {tensor.type}")
        return tensor

    def argument(self, shape, element=None):
        self.arguments.append(_Tensor(f"%a{len(self.arguments)}", shape, element or self.element))
        return self.measured(self.arguments[-1])

    def result(self, op, shape, bound):
        """The op's text ends where the result's type goes."""
        name = self.define(f"{op} {_type(shape, self.element)}")
        return self.measured(_Tensor(name, shape, self.element, bound))

    def empty(self, shape):
        return self.result(f"tensor.empty({joined(s for s in shape if s.is_dynamic)}) :", shape, 0)

    def initial(self, shape):
        if self.chance(0.3):
            return self.argument(shape)
        value = self.constant(self.pick([0, 0, 0, 2]))
        return self.named(f"fill ins({value} : {self.element})", [], self.empty(shape), 2)

    def named(self, op, ins, out, bound, body=""):
        text = f"linalg.{op} {_group('ins', ins)} {_group('outs', [out])} {body} ->"
        return self.result(text, out.shape, bound)

    def by_axes(self, op, ins, out, bound, end):
        name = self.define(f"linalg.{op} {_group('ins', ins)} {_group('outs', [out])} {end}")
        return _Tensor(name, out.shape, self.element, bound)

    def generic(self, loops, ins, out, bound, body):
        """`ins` and `out` pair each tensor with its indices. The body gives `%y`."""
        tensors, indices = zip(*ins, out, strict=True)
        kinds = joined('"parallel"' if loop in out[1] else '"reduction"' for loop in loops)
        arguments = joined(f"%x{i}: {tensor.element}" for i, tensor in enumerate(tensors))
        lines = [f"{{ ^bb0({arguments}):", *body, f"linalg.yield %y : {self.element} }}"]
        op = f"generic {{{_maps(loops, *indices)}, iterator_types = [{kinds}]}}"
        return self.named(op, tensors[:-1], out[0], bound, "\n    ".join(lines))

    def op(self, name):
        floats = {"add": "addf", "sub": "subf", "mul": "mulf", "max": "maximumf", "min": "minimumf"}
        integers = {"add": "addi", "sub": "subi", "mul": "muli", "max": "maxsi", "min": "minsi"}
        return f"arith.{(floats if self.is_float else integers)[name]}"

    def apply(self, result, name, first, second):
        return f"{result} = {self.op(name)} {first}, {second} : {self.element}"

    def clamped(self, x):
        if x.bound <= _LIMIT:
            return x
        loops, ends = "abcdefg"[: len(x.shape)], [self.constant(end) for end in (-9, _LIMIT)]
        body = [self.apply("%t", "max", "%x0", ends[0]), self.apply("%y", "min", "%t", ends[1])]
        return self.generic(loops, [(x, loops)], (self.empty(x.shape), loops), _LIMIT, body)

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    # Steps, each from one tensor to another

    def contraction(self, x):
        a = {1: "k", 2: self.pick(["mk", "mk", "km"]), 3: self.pick(["bmk", "bkm"])}[len(x.shape)]
        b = "b" * ("b" in a) + self.pick(["kn", "kn", "nk", "k"])
        c = "".join(loop for loop in "bmn" if loop in a + b)
        sizes, loops = dict(zip(a, x.shape, strict=True)) | {"n": self.size()}, c + "k"
        w = self.argument([sizes[loop] for loop in b], self.pick(_NARROWER[self.element]))
        if self.chance(0.3):
            x = self.argument(x.shape, w.element)
        out, bound = self.initial([sizes[loop] for loop in c]), 4 * x.bound * sizes["k"].number + 4
        names = {
            **{"mk kn": "matmul", "bmk bkn": "batch_matmul", "k k": "dot"},
            **{"mk k": "matvec", "k kn": "vecmat", "bmk bk": "batch_matvec"},
        }
        maps = _maps(loops, a, b, c)
        spellings = [None, f"contract {maps}", *[names.get(f"{a} {b}")] * 2]
        if c.endswith("mn"):
            spellings.append(f"{'batch_' * ('b' in c)}matmul {maps}")
        if op := self.pick(spellings):
            return self.named(op, [x, w], out, bound)
        body, factors = [], ["%x0", "%x1"]
        for i, factor in enumerate([x, w]):
            if factor.element != self.element:
                extend, factors[i] = "extf" if self.is_float else "extsi", f"%e{i}"
                body.append(f"%e{i} = arith.{extend} %x{i} : {factor.element} to {self.element}")
        body.append(self.apply("%t", "mul", *self.shuffled(factors)))
        body.append(self.apply("%y", "add", *self.shuffled(["%t", "%x2"])))
        return self.generic(self.shuffled(loops), [(x, a), (w, b)], (out, c), bound, body)

    def elementwise(self, x):
        other = x if self.chance(0.2) else self.argument(x.shape)
        out = self.pick([x, other, None, None]) or self.empty(x.shape)
        name, bound = (
            self.pick(["add", "sub", "mul", "max", "min"]),
            (x.bound + 1) * other.bound * 2,
        )
        if self.chance(0.3):
            return self.by_axes(f"map {{ {self.op(name)} }}", [x, other], out, bound, "")
        kind = name + "_signed" * (name in ("max", "min"))
        op = self.pick([name, f"elementwise kind=#linalg.elementwise_kind<{kind}>"])
        return self.named(op, [x, other], out, bound)

    def with_bias(self, x):
        """And then a ReLU, a loop's counter, or the output's old value."""
        loops = "abcdefg"[: len(x.shape)]
        axes = self.shuffled(range(len(loops)))[: self.pick([0, 1, 1, 1, 2])]
        bias, out = self.argument([x.shape[axis] for axis in axes]), None
        body = [self.apply("%t", "add", "%x0", "%x1")]
        match self.pick(["relu", "relu", "output", *["counter"] * bool(loops)]):
            case "relu":
                body.append(self.apply("%y", "max", "%t", self.constant(0)))
            case "output":
                body.append(self.apply("%y", "sub", "%t", "%x2"))
                out = x if self.chance(0.5) else self.initial(x.shape)
            case "counter":
                body.append(f"%i = linalg.index {self.random.randrange(len(loops))} : index")
                body.append("%j = arith.index_cast %i : index to i32")
                body += ["%f = arith.sitofp %j : i32 to f32"] * self.is_float
                body.append(self.apply("%y", "sub", "%t", "%f" if self.is_float else "%j"))
        ins = [(x, loops), (bias, [loops[axis] for axis in axes])]
        bound = 2 * x.bound + 8 + max((size.number for size in x.shape), default=0)
        return self.generic(loops, ins, (out or self.empty(x.shape), loops), bound, body)

    def reduce(self, x):
        axes = sorted(self.shuffled(range(len(x.shape)))[: self.pick([1, 1, 2])])
        out = self.initial([size for axis, size in enumerate(x.shape) if axis not in axes])
        bound = 4 + x.bound * prod(x.shape[axis].number for axis in axes)
        op = f"reduce {{ {self.op(self.pick(['add', 'add', 'max', 'min']))} }}"
        return self.by_axes(op, [x], out, bound, f"dimensions = {axes}")

    def transpose(self, x):
        order = self.shuffled(range(len(x.shape)))
        out = self.empty([x.shape[axis] for axis in order])
        return self.by_axes("transpose", [x], out, x.bound, f"permutation = {order}")

    def broadcast(self, x):
        axis = self.random.randint(0, len(x.shape))
        out = self.empty([*x.shape[:axis], _Size(self.pick([1, 3, 8])), *x.shape[axis:]])
        return self.by_axes("broadcast", [x], out, x.bound, f"dimensions = [{axis}]")

    def window(self, x):
        """A convolution or a pooling along the middle axis."""
        batch, length, channels = x.shape
        dilation = self.pick([1, 1, 2])
        taps = _Size(self.random.randint(1, min(3, (length.number - 1) // dilation + 1)))
        stride = self.pick([1, 1, 2])
        steps = _Size((length.number - (taps.number - 1) * dilation - 1) // stride + 1)
        filters = self.size((1, 3, 8))
        op, shape, last = self.pick(
            [
                ("conv_1d_nwc_wcf", [taps, channels, filters], filters),
                ("depthwise_conv_1d_nwc_wc", [taps, channels], channels),
                (f"pooling_nwc_{self.pick(['max', 'sum'])}", [taps], channels),
            ]
        )
        op += f" {{strides = dense<{stride}> : tensor<1xi64>,"
        op += f" dilations = dense<{dilation}> : tensor<1xi64>}}"
        ins, bound = [x, self.argument(shape)], 4 + 12 * x.bound * channels.number
        return self.named(op, ins, self.initial([batch, steps, last]), bound)

    def pad(self, x):
        low, high = ([self.pick([0, 0, 1, 3]) for _ in x.shape] for _ in range(2))
        triples = zip(x.shape, low, high, strict=True)
        shape = [_Size(size.number + a + b, size.is_dynamic) for size, a, b in triples]
        indices = joined(f"%i{axis}: index" for axis in range(len(shape)))
        body = f"{{ ^bb0({indices}): tensor.yield {self.constant(3)} : {self.element} }}"
        op = f"tensor.pad {x.name} low{low} high{high} {body} : {x.type} to"
        return self.result(op, shape, x.bound)

    def slice(self, x):
        """A part of it, or else it with that part replaced."""
        starts = [self.random.randrange(size.number) // 2 for size in x.shape]
        strides = [self.pick([1, 1, 2]) for _ in x.shape]
        triples = zip(x.shape, starts, strides, strict=True)
        shape = [_Size(len(range(start, size.number, by))) for size, start, by in triples]
        box = f"{x.name}{starts} [{joined(shape)}] {strides}"
        part = self.result(f"tensor.extract_slice {box} : {x.type} to", shape, x.bound)
        if self.chance(0.5):
            return part
        part = self.elementwise(part)
        op = f"tensor.insert_slice {part.name} into {box} : {part.type} into"
        return self.result(op, x.shape, max(x.bound, part.bound))

    def concat(self, x):
        axis, more = self.random.randrange(len(x.shape)), self.size((1, 2, 5))
        total = _Size(
            x.shape[axis].number + more.number, x.shape[axis].is_dynamic or more.is_dynamic
        )
        shapes = [[*x.shape[:axis], size, *x.shape[axis + 1 :]] for size in (more, total)]
        a, b = self.shuffled([x, self.argument(shapes[0])])
        op = f"tensor.concat dim({axis}) {a.name}, {b.name} : ({a.type}, {b.type}) ->"
        return self.result(op, shapes[1], max(x.bound, 4))

    def collapse(self, x):
        a, b, *rest = x.shape
        groups = [[0, 1], *([axis] for axis in range(2, len(x.shape)))]
        shape = [_Size(a.number * b.number, a.is_dynamic or b.is_dynamic), *rest]
        return self.result(
            f"tensor.collapse_shape {x.name} {groups} : {x.type} into", shape, x.bound
        )

    def packed(self, x, axes, tiles, order):
        counts = list(x.shape)
        for axis, tile in zip(axes, tiles, strict=True):
            size = x.shape[axis]
            counts[axis] = _Size(-(-size.number // tile), size.is_dynamic)
            if size.is_dynamic:
                divisor = self.constant(tile, "index")
                counts[axis].name = self.define(f"arith.ceildivui {size}, {divisor} : index")
        out = self.empty([*(counts[axis] for axis in order), *map(_Size, tiles)])
        padding = f"padding_value({self.constant(0)} : {self.element})"
        op = f"linalg.pack {x.name} {padding} {_tiling(axes, tiles, order)} into {out.name}"
        return self.result(f"{op} : {x.type} ->", out.shape, x.bound)

    def unpacked(self, x, shape, *tiling):
        op = f"linalg.unpack {x.name} {_tiling(*tiling)} into {self.empty(shape).name}"
        return self.result(f"{op} : {x.type} ->", shape, x.bound)

    def tiles(self, x):
        axes = self.shuffled(range(len(x.shape)))[: self.pick([1, 2])]
        tiling = axes, [self.pick([2, 3, 8]) for _ in axes], self.shuffled(range(len(x.shape)))
        packed = self.packed(x, *tiling)
        if self.chance(0.4):
            return packed
        return self.unpacked(self.elementwise(packed), x.shape, *tiling)

    def mmt4d(self, x):
        m, n, k = (self.pick([1, 2, 8]) for _ in range(3))
        w = self.argument([self.size(), x.shape[1]])
        a, b = (self.packed(each, [0, 1], [rows, k], [0, 1]) for each, rows in ((x, m), (w, n)))
        out = self.initial([a.shape[0], b.shape[0], _Size(m), _Size(n)])
        product = self.named("mmt4d", [a, b], out, 4 * x.bound * x.shape[1].number + 4)
        return self.unpacked(product, [x.shape[0], w.shape[0]], [0, 1], [m, n], [0, 1])


def _tiling(axes, tiles, order):
    return f"outer_dims_perm = {order} inner_dims_pos = {axes} inner_tiles = {tiles}"


# Each with the ranks that it takes.
_STEPS = [
    *[(_Writer.contraction, (1, 2, 3))] * 4,
    *[(_Writer.with_bias, range(6))] * 2,
    *[(_Writer.window, (3,))] * 2,
    (_Writer.elementwise, range(6)),
    (_Writer.broadcast, range(3)),
    (_Writer.mmt4d, (2,)),
    *((step, range(2, 6)) for step in (_Writer.transpose, _Writer.collapse)),
    *((step, range(1, 6)) for step in (_Writer.reduce, _Writer.slice)),
    *((step, (1, 2, 3)) for step in (_Writer.pad, _Writer.concat, _Writer.tiles)),
]
