"""Seeded chains of `linalg.generic` with arbitrary maps, several results, and awkward sizes."""

import random

import numpy as np

from support.linalg_programs import Program
from support.programs.writer import joined

_DTYPES = {"f32": np.float32, "f64": np.float64, "i8": np.int8, "i32": np.int32, "i64": np.int64}
_COMBINERS = {
    "f": ("addf", "addf", "subf", "maximumf", "minnumf", "maxnumf"),
    "i": ("addi", "addi", "subi", "muli", "xori", "andi", "maxsi", "minui"),
}


def program(seed):
    return _Writer(seed).program()


class _Writer:
    """A tensor is its name and its axes' sizes. Floats stay whole numbers, so sums are exact."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.pick, self.element = self.random.choice, self.random.choice([*_DTYPES])
        sizes = [*self.random.sample([1, 2, 3, 4, 7], 2), self.pick([0, 5, 8, 19, 32, 47, 70])]
        self.sizes = self.random.sample(sizes, self.pick([1, 2, 3, 3]))
        self.dynamic = {size for size in sizes if self.random.random() < 0.3}
        self.arguments, self.arrays, self.lines, self.made = [], [], [], []

    def type(self, shape):
        sizes = ("?" if size in self.dynamic else size for size in shape)
        return f"tensor<{''.join(f'{size}x' for size in sizes)}{self.element}>"

    def define(self, op, count=1):
        names = [f"%v{len(self.lines)}_{i}" for i in range(count)]
        self.lines.append(f"{joined(names)} = {op}")
        return names

    def argument(self, shape):
        self.arguments.append(f"%a{len(self.arrays)}: {self.type(shape)}")
        self.arrays.append(self.numbers.integers(1, 9, shape).astype(_DTYPES[self.element]))
        return f"%a{len(self.arrays) - 1}"

    def tensor(self, shape):
        known = [name for name, each in self.made if each == shape]
        return (
            self.pick(known[-2:]) if known and self.random.random() < 0.9 else self.argument(shape)
        )

    def filled(self, shape):
        sizes = [self.define(f"arith.constant {n} : index")[0] for n in shape if n in self.dynamic]
        (empty,) = self.define(f"tensor.empty({joined(sizes)}) : {self.type(shape)}")
        (two,) = self.define(
            f"arith.constant {'2.0' if 'f' in self.element else 2} : {self.element}"
        )
        op = f"linalg.fill ins({two} : {self.element}) outs({empty} : {self.type(shape)})"
        return self.define(f"{op} -> {self.type(shape)}")[0]

    def loops(self, count):
        chosen = self.random.sample(range(len(self.sizes)), count)
        return self.pick([chosen, sorted(chosen), [*range(count)], [*range(count)]])

    def plain(self, loops):
        return [f"d{loop}" for loop in loops], [self.sizes[loop] for loop in loops]

    def skewed(self):
        loop, other = (self.random.randrange(len(self.sizes)) for _ in range(2))
        size = self.sizes[loop]
        index, length = self.pick(
            [
                (f"d{loop} * 2 + 1", 2 * size),
                (f"{max(size - 1, 0)} - d{loop}", size),
                (f"d{loop} floordiv 3", size // 3 + 1),
                (f"d{loop} + d{other}", size + self.sizes[other]),
            ]
        )
        return [index], [length]

    def step(self):
        rank, element = len(self.sizes), self.element
        ins = [self.plain(self.loops(rank))]
        for _ in range(self.pick([0, 1, 1, 2])):
            is_plain = self.random.random() < 0.8
            ins.append(
                self.plain(self.loops(self.random.randint(0, rank))) if is_plain else self.skewed()
            )
        kept = [
            self.loops(self.pick([rank, rank, rank - 1, 0])) for _ in range(self.pick([1, 1, 2]))
        ]
        outs = [*map(self.plain, kept)]
        names = [self.tensor(shape) for _, shape in ins]
        names += [self.pick([self.tensor, self.filled])(shape) for _, shape in outs]

        body, term = [], "%x0"
        extras = [f"%x{i}" for i in range(1, len(ins))]
        if self.random.random() < 0.3:
            body.append(f"%i = linalg.index {self.random.randrange(rank)} : index")
            body.append(
                f"%n = arith.index_cast %i : index to {'i32' if 'f' in element else element}"
            )
            body += [f"%m = arith.sitofp %n : i32 to {element}"] * ("f" in element)
            extras.append("%m" if "f" in element else "%n")
        for i, extra in enumerate(extras):
            body.append(
                f"%t{i} = arith.{self.pick(_COMBINERS[element[0]])} {term}, {extra} : {element}"
            )
            term = f"%t{i}"
        yielded = []
        for i, loops in enumerate(kept, len(ins)):
            pair = joined(self.random.sample([term, f"%x{i}"], 2))
            body.append(f"%y{i} = arith.{self.pick(_COMBINERS[element[0]])} {pair} : {element}")
            yielded.append(term if len(loops) == rank and self.random.random() < 0.6 else f"%y{i}")

        every = joined(f"d{loop}" for loop in range(rank))
        maps = joined(f"affine_map<({every}) -> ({joined(each)})>" for each, _ in ins + outs)
        kinds = joined(
            '"parallel"' if all(i in k for k in kept) else '"reduction"' for i in range(rank)
        )
        types = [self.type(shape) for _, shape in ins + outs]
        split = len(ins)
        results = self.define(
            f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
            ins({joined(names[:split])} : {joined(types[:split])})
            outs({joined(names[split:])} : {joined(types[split:])}) {{
            ^bb0({joined(f"%x{i}: {element}" for i in range(len(names)))}):
              {" ".join(body)}
              linalg.yield {joined(yielded)} : {joined([element] * len(outs))}
            }} -> ({joined(types[split:])})""",
            len(outs),
        )
        self.made += zip(results, (shape for _, shape in outs), strict=True)

    def program(self):
        for _ in range(self.random.randint(1, 4)):
            self.step()
        names, shapes = zip(self.made[-1], self.pick(self.made), strict=True)
        types = joined(map(self.type, shapes))
        head = f"func.func @f({joined(self.arguments)}) -> ({types}) {{"
        end = f"return {joined(names)} : {types}"
        return Program("\n".join([head, *self.lines, end, "}"]), self.arrays)
