"""Seeded contractions as one `linalg.generic` with any maps, and a seeded epilogue after it."""

import random
from dataclasses import dataclass

import numpy as np

from support.linalg_layers import DTYPES

_DTYPES = DTYPES | {"i32": np.int32, "i16": np.int16}
_FLOAT_STEPS = [
    *(f"arith.{name} %v, %e : f32" for name in ("addf", "subf", "mulf", "maximumf", "minnumf")),
    "arith.subf %e, %v : f32",
    "math.copysign %v, %e : f32",
    "arith.select %c, %v, %e : f32",
]
_INTEGER_STEPS = [
    *(f"arith.{name} %v, %e : i32" for name in ("addi", "muli", "maxsi", "minui", "xori")),
    "arith.select %c, %e, %v : i32",
]


@dataclass(frozen=True)
class Spelling:
    text: str  # of `@f`
    arrays: list[np.ndarray]  # whole numbers so small that every sum is exact


def spelling(seed, elements=("f32", "f16", "bf16", "i8")):
    return _Writer(seed, elements).spelling()


class _Writer:
    def __init__(self, seed, elements):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.element = self.random.choice(elements)
        self.sums = "i32" if self.element == "i8" else "f32"
        counts = {"b": (0, 0, 1, 2), "m": (0, 1, 1, 2), "n": (1, 1, 2), "k": (1, 1, 2)}
        self.loops = {
            g: [f"{g}{i}" for i in range(self.random.choice(c))] for g, c in counts.items()
        }
        sizes = {"b": (1, 2, 3), "m": (1, 3, 5), "n": (2, 5, 7), "k": (1, 4, 9)}
        self.sizes = {name: self.random.choice(sizes[name[0]]) for name in self.of("bmnk")}
        self.dynamic = {name for name in self.sizes if self.random.random() < 0.4}
        self.lines, self.parameters, self.arrays = [], [], []

    def of(self, groups):
        return [name for group in groups for name in self.loops[group]]

    def turned(self, loops):
        return self.random.sample(loops, len(loops)) if self.random.random() < 0.4 else loops

    def type(self, loops, element):
        sizes = ("?" if name in self.dynamic else str(self.sizes[name]) for name in loops)
        return f"tensor<{'x'.join([*sizes, element])}>"

    def argument(self, loops, element):
        name = f"%arg{len(self.arrays)}"
        self.parameters.append(f"{name}: {self.type(loops, element)}")
        shape = [self.sizes[each] for each in loops]
        self.arrays.append(self.rng.integers(-3, 4, shape).astype(_DTYPES[element]))
        return name, loops, element

    def empty(self, loops, element):
        name, sizes = f"%t{len(self.lines)}", ", ".join(f"%{n}" for n in loops if n in self.dynamic)
        self.lines.append(f"{name} = tensor.empty({sizes}) : {self.type(loops, element)}")
        return name, loops, element

    def generic(self, loops, ins, out, body):
        """`body` computes %r from %a0, %a1 and so on."""
        operands, name = [*ins, out], f"%t{len(self.lines)}"
        maps = ", ".join(
            f"affine_map<({', '.join(loops)}) -> ({', '.join(o[1])})>" for o in operands
        )
        kinds = ", ".join('"parallel"' if each in out[1] else '"reduction"' for each in loops)
        types = [self.type(*each[1:]) for each in operands]
        arguments = ", ".join(f"%a{i}: {each[2]}" for i, each in enumerate(operands))
        self.lines.append(
            f"{name} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}\n"
            f"ins({', '.join(each[0] for each in ins)} : {', '.join(types[:-1])})"
            f" outs({out[0]} : {types[-1]}) {{\n^bb0({arguments}):\n{body}\n"
            f"linalg.yield %r : {out[2]}\n}} -> {types[-1]}"
        )
        return name, *out[1:]

    def some_of(self, loops):
        return self.turned([each for each in loops if self.random.random() < 0.6])

    def initial(self, loops):
        """Zeros, a broadcast, or a whole tensor."""
        if (kind := self.random.randrange(4)) == 3:
            return self.argument(loops, self.sums)
        source = self.argument(self.some_of(loops) if kind else [], self.sums)
        zero = "0.0" if self.sums == "f32" else "0"
        body = f"%r = arith.constant {zero} : {self.sums}"
        if kind == 2:
            body = f"%r = arith.bitcast %a0 : {self.sums} to {self.sums}"
        return self.generic(loops, [source], self.empty(loops, self.sums), body)

    def product(self):
        element, sums, kind = self.element, self.sums, self.sums[0]
        extend = "arith.extf" if kind == "f" else "arith.extsi"
        lines = [f"%w{i} = {extend} %a{i} : {element} to {sums}" for i in (0, 1) if element != sums]
        factors = self.random.sample(["%w0", "%w1"] if lines else ["%a0", "%a1"], 2)
        lines.append(f"%p = arith.mul{kind} {', '.join(factors)} : {sums}")
        terms = ", ".join(self.random.sample(["%p", "%a2"], 2))
        return "\n".join([*lines, f"%r = arith.add{kind} {terms} : {sums}"])

    def consumer(self, y):
        sums, is_float = self.sums, self.sums == "f32"
        element = self.random.choice(["f32", "f16", "bf16"] if is_float else ["i32", "i16", "i8"])
        other = self.argument(self.some_of(y[1]), element)
        extend = "bitcast" if element == sums else "extf" if is_float else "extsi"
        step = self.random.choice(_FLOAT_STEPS if is_float else _INTEGER_STEPS).replace("%v", "%a0")
        comparison = "cmpf olt" if is_float else "cmpi slt"
        body = f"%e = arith.{extend} %a1 : {element} to {sums}\n"
        body += f"%c = arith.{comparison}, %a0, %e : {sums}\n%r = {step}"
        return self.generic(
            self.turned(y[1]), [y, other], self.empty(self.turned(y[1]), sums), body
        )

    def narrowed(self, y):
        casts = {"f16": "truncf", "bf16": "truncf", "i32": "fptosi"}
        if self.sums == "i32":
            casts = {"i8": "trunci", "i16": "trunci", "f32": "sitofp", "bf16": "sitofp"}
        element, cast = self.random.choice(list(casts.items()))
        body = f"%r = arith.{cast} %a0 : {self.sums} to {element}"
        return self.generic(y[1], [y], self.empty(y[1], element), body)

    def spelling(self):
        x, w = (self.argument(self.turned(self.of(g)), self.element) for g in ("bmk", "bnk"))
        for name in sorted(self.dynamic):
            array, loops, element = x if name in x[1] else w
            self.lines.append(f"%axis_{name} = arith.constant {loops.index(name)} : index")
            self.lines.append(
                f"%{name} = tensor.dim {array}, %axis_{name} : {self.type(loops, element)}"
            )
        out = self.initial(self.turned(self.of("bmn")))
        y = self.generic(self.turned(self.of("bmnk")), [x, w], out, self.product())
        for _ in range(self.random.randrange(3)):
            y = self.consumer(y)
        y = self.narrowed(y) if self.random.random() < 0.5 else y
        type, body = self.type(*y[1:]), "\n".join(self.lines)
        heading = f"func.func @f({', '.join(self.parameters)}) -> {type}"
        return Spelling(f"{heading} {{\n{body}\nreturn {y[0]} : {type}\n}}", self.arrays)
