"""Random functions of transfers, contracts, elementwise ops and loops, and inputs for them."""

import random

import numpy as np

from support.mma_evaluator import DTYPES

# The shape, layout and real strides of each kind of memref. Every element type has one of each.
LAYOUTS = {
    "plain": ("8x8", "", (8, 1)),
    "padded": ("8x8", ", strided<[11, 1]>", (11, 1)),
    "mapped": ("8x8", ", affine_map<(i, j) -> (i * 9 + j)>", (9, 1)),
    "cube": ("8x8x8", "", (64, 8, 1)),
    "gaps": ("8x8", ", strided<[16, 2]>", (16, 2)),
}
ELEMENTS = ("f16", "f32", "i8", "i32")
MEMREFS = [(element, layout) for element in ELEMENTS for layout in LAYOUTS]


def inputs(seed):
    rng = np.random.default_rng(seed)

    def buffer(element):
        if element.startswith("i"):
            return rng.integers(-128, 128, 512).astype(DTYPES[element])
        return (rng.integers(-4, 5, 512) / 4).astype(DTYPES[element])

    return [(buffer(element), LAYOUTS[layout][2]) for element, layout in MEMREFS]


def program(seed):
    return _Writer(seed).function()


def _memref(element, layout):
    shape, suffix, _ = LAYOUTS[layout]
    return f"memref<{shape}x{element}{suffix}>"


def _vector(shape, element):
    return f"vector<{shape[0]}x{shape[1]}x{element}>"


def _literal(number, element):
    return str(float(number) if element.startswith("f") else number)


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.visible = []  # (name, shape, element)
        self.indices = ["%c0", "%c1", "%c2"]

    def function(self):
        self.lines += [f"%c{number} = arith.constant {number} : index" for number in range(4)]
        self.lines += [f"%{e} = arith.constant {_literal(2, e)} : {e}" for e in ELEMENTS]
        for _ in range(self.random.randint(1, 2)):
            shape, element = self.shape(), self.random.choice(["f16", "f32", "i32"])
            self.write(self.value(shape, element, 3), shape, element)
        arguments = ", ".join(f"%{e}_{layout}: {_memref(e, layout)}" for e, layout in MEMREFS)
        return "\n".join([f"func.func @f({arguments}) {{", *self.lines, "return", "}"])

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self):
        return self.random.choice([2, 4]), self.random.choice([2, 4])

    def define(self, text, shape, element):
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        self.visible.append((name, shape, element))
        return name

    def access(self, element, may_broadcast):
        [layout] = self.random.choices(list(LAYOUTS), [20, 8, 8, 6, 1])
        dims = [f"d{axis}" for axis in range(len(LAYOUTS[layout][2]))]
        results = self.random.sample(dims, 2) if self.chance(0.4) else dims[-2:]
        if may_broadcast and self.chance(0.1):
            results[self.random.randrange(2)] = "0"
        indices = ", ".join(self.random.choices(self.indices, k=len(dims)))
        map = f"affine_map<({', '.join(dims)}) -> ({', '.join(results)})>"
        attributes = f"{{in_bounds = [true, true], permutation_map = {map}}}"
        return f"%{element}_{layout}[{indices}]", attributes, _memref(element, layout)

    def write(self, value, shape, element):
        place, attributes, memref = self.access(element, may_broadcast=False)
        types = f"{_vector(shape, element)}, {memref}"
        self.lines.append(f"vector.transfer_write {value}, {place} {attributes} : {types}")

    def value(self, shape, element, depth, is_factor=False):
        known = [name for name, *type in self.visible if type == [shape, element]]
        if known and self.chance(0.25):
            return self.random.choice(known)
        if is_factor and element == "i32" and self.chance(0.9):
            return self.extension(shape, element, depth)
        makers = {self.read: 4, self.splat: 0.1 if element == "i8" else 1}
        if depth > 0:
            makers |= {self.transpose: 2, self.loop: 2}
            if element != "i8":
                makers |= {self.elementwise: 3, self.contract: 0.2 if is_factor else 4 * depth}
            if element == "f32":
                makers[self.extension] = 3
        [make] = self.random.choices(list(makers), list(makers.values()))
        self.is_factor = is_factor
        name = make(shape, element, depth - 1)
        if self.chance(0.15):  # between the reads above and their users
            self.write(self.splat((4, 4), element, 0), (4, 4), element)
            self.visible.pop()
        return name

    def read(self, shape, element, depth):
        place, attributes, memref = self.access(element, may_broadcast=True)
        types = f"{memref}, {_vector(shape, element)}"
        text = f"vector.transfer_read {place}, %{element} {attributes} : {types}"
        return self.define(text, shape, element)

    def splat(self, shape, element, depth):
        type = _vector(shape, element)
        if self.chance(0.5):
            return self.define(f"vector.broadcast %{element} : {element} to {type}", shape, element)
        number = _literal(self.random.randint(-2, 3), element)
        return self.define(f"arith.constant dense<{number}> : {type}", shape, element)

    def transpose(self, shape, element, depth):
        order, old = ([0, 1], shape) if self.chance(0.1) else ([1, 0], shape[::-1])
        source = self.value(old, element, depth, self.is_factor)
        types = f"{_vector(old, element)} to {_vector(shape, element)}"
        return self.define(f"vector.transpose {source}, {order} : {types}", shape, element)

    def extension(self, shape, element, depth):
        if element == "f32":
            narrow, op = "f16", "extf"
        else:
            narrow = "i16" if element == "i32" and self.chance(0.15) else "i8"
            op = self.random.choice(["extsi", "extui"])
        if narrow == "i16":
            source = self.extension(shape, narrow, depth)
        else:
            source = self.value(shape, narrow, depth, is_factor=True)
        types = f"{_vector(shape, narrow)} to {_vector(shape, element)}"
        return self.define(f"arith.{op} {source} : {types}", shape, element)

    def elementwise(self, shape, element, depth):
        on_floats = ["addf", "subf", "mulf", "divf", "maximumf", "minimumf", "negf"] * 3
        op = self.random.choice(
            ["addi", "subi", "muli"] if element == "i32" else [*on_floats, "maxnumf"]
        )
        is_factor, count = self.is_factor, 1 if op == "negf" else 2
        operands = ", ".join(self.value(shape, element, depth, is_factor) for _ in range(count))
        return self.define(f"arith.{op} {operands} : {_vector(shape, element)}", shape, element)

    def contract(self, shape, element, depth):
        sizes = dict(zip("mnk", (*shape, self.random.choice([2, 4])), strict=True))
        factor = "f16" if element == "f32" and self.chance(0.4) else element
        layouts = [self.random.sample(loops, 2) for loops in self.random.sample(["mk", "kn"], 2)]
        shapes = [tuple(sizes[loop] for loop in layout) for layout in layouts]
        operands = [self.value(each, factor, depth, is_factor=True) for each in shapes]
        operands.append(self.value(shape, element, depth))
        loops = self.random.choice(["mnk", "mnk", "nmk", "kmn", "mkn"])
        maps = [f"affine_map<({', '.join(loops)}) -> ({i}, {j})>" for i, j in (*layouts, "mn")]
        kinds = ", ".join('"reduction"' if loop == "k" else '"parallel"' for loop in loops)
        traits = f"indexing_maps = [{', '.join(maps)}], iterator_types = [{kinds}]"
        text = f"vector.contract {{{traits}}}"
        types = f"{', '.join(_vector(s, factor) for s in shapes)} into {_vector(shape, element)}"
        return self.define(f"{text} {', '.join(operands)} : {types}", shape, element)

    def loop(self, shape, element, depth):
        is_factor, kinds = self.is_factor, [(shape, element)]
        if self.chance(0.5):
            other = kinds[0] if self.chance(0.5) else (self.shape(), "f16")
            kinds.insert(self.random.randrange(2), other)
        initial = [self.value(*kind, depth, is_factor) for kind in kinds]
        name, outer = f"%v{len(self.lines)}", len(self.visible)
        carried = ", ".join(f"{name}_{n} = {value}" for n, value in enumerate(initial))
        types = ", ".join(_vector(*kind) for kind in kinds)
        bounds = f"{name}_i = %c0 to %c{self.random.randrange(4)} step %c1"
        self.lines.append(
            f"{name}:{len(kinds)} = scf.for {bounds} iter_args({carried}) -> ({types}) {{"
        )
        self.visible += [(f"{name}_{n}", *kind) for n, kind in enumerate(kinds)] * 4
        self.indices.append(f"{name}_i")
        yielded = [self.value(*kind, depth + self.chance(0.5), is_factor) for kind in kinds]
        self.lines += [f"scf.yield {', '.join(yielded)} : {types}", "}"]
        self.indices.pop()
        self.visible[outer:] = [(f"{name}#{n}", *kind) for n, kind in enumerate(kinds)]
        return f"{name}#{kinds.index((shape, element))}"
