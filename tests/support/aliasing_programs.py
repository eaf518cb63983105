"""Seeded programs that reuse, slice, swap and pass on a few tensors, to trip up bufferization."""

import random

import numpy as np

from support.linalg_programs import Program
from support.programs.writer import joined

_MAP = "affine_map<(i) -> (i)>"


def program(seed):
    return _Writer(seed).program()


class _Writer:
    """Every tensor in a pool has the same `size`. A slice starts a pool of its own."""

    def __init__(self, seed):
        self.random, self.count, self.functions = random.Random(seed), 0, []
        self.pick, self.is_dynamic = self.random.choice, seed % 2
        self.lines = []

    def type(self, size):
        return f"tensor<{'?' if self.is_dynamic else size}xi32>"

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def define(self, op, results=None):
        names = [self.name() for _ in range(results or 1)]
        self.lines.append(f"{joined(names)} = {op}")
        return names if results else names[0]

    def index(self, number):
        return self.define(f"arith.constant {number} : index")

    def program(self):
        self.function("func.func @f", 8, depth=3)
        numbers = np.random.default_rng(self.random.getrandbits(32))
        arrays = [numbers.integers(-99, 99, 8).astype(np.int32) for _ in range(2)]
        return Program("\n".join(self.functions), arrays)

    def function(self, head, size, depth):
        outer, type = self.lines, self.type(size)
        self.lines = [f"{head}(%a: {type}, %b: {type}) -> ({type}, {type}) {{"]
        pool = self.steps(["%a", "%b"], size, depth)
        if self.random.random() < 0.25:
            pool = self.blocks(pool, size)
        self.functions.append("\n".join([*self.lines, self.end("return", pool, size), "}"]))
        self.lines = outer

    def some(self, pool):
        return pool[-1] if self.random.random() < 0.5 else self.pick(pool)

    def end(self, op, pool, size):
        type = self.type(size)
        return f"{op} {self.some(pool)}, {self.some(pool)} : {type}, {type}"

    def steps(self, pool, size, depth):
        pool = list(pool)
        for _ in range(self.random.randint(1, 2 + depth)):
            step = self.pick(_FLAT + _NESTED * (depth > 0))
            pool += step(self, pool, size, *[depth - 1] * (step in _NESTED))
        return pool

    def element(self, pool, size):
        at = self.index(self.random.randrange(size))
        return self.define(f"tensor.extract {self.some(pool)}[{at}] : {self.type(size)}")

    def condition(self, pool, size):
        return self.define(f"arith.trunci {self.element(pool, size)} : i32 to i1")

    def generic(self, pool, size):
        type, out = self.type(size), self.some(pool)
        if self.random.random() < 0.4:
            out = self.define(f"tensor.empty({self.index(size) * self.is_dynamic}) : {type}")
        last = self.pick(["%y", "%z", "%g"] if out in pool else ["%y", "%g"])
        second = self.pick([_MAP, _MAP, f"affine_map<(i) -> ({size - 1} - i)>"])
        at = self.index(self.random.randrange(size))
        return [
            self.define(f"""linalg.generic {{indexing_maps = [{_MAP}, {second}, {_MAP}],
                iterator_types = ["parallel"]}}
                ins({self.some(pool)}, {self.some(pool)} : {type}, {type}) outs({out} : {type}) {{
              ^bb0(%x: i32, %y: i32, %z: i32):
                {f"%g = tensor.extract {self.some(pool)}[{at}] : {type}" * (last == "%g")}
                %t = arith.muli %x, %x : i32
                %u = arith.subi %t, {last} : i32
                linalg.yield %u : i32
              }} -> {type}""")
        ]

    def constant(self, pool, size):
        numbers = self.pick([7, [self.random.randrange(99) for _ in range(size)]])
        value = self.define(f"arith.constant dense<{numbers}> : tensor<{size}xi32>")
        return [self.define(f"tensor.cast {value} : tensor<{size}xi32> to {self.type(size)}")]

    def insert(self, pool, size):
        element, at = self.element(pool, size), self.index(self.random.randrange(size))
        op = f"tensor.insert {element} into {self.some(pool)}[{at}] : {self.type(size)}"
        return [self.define(op)]

    def transfer(self, pool, size):
        type, zero = self.type(size), self.define("arith.constant 0 : i32")
        source, target = (f"{self.some(pool)}[{self.index(self.pick([0, 1]))}]" for _ in range(2))
        tile = self.define(f"vector.transfer_read {source}, {zero} : {type}, vector<3xi32>")
        return [self.define(f"vector.transfer_write {tile}, {target} : vector<3xi32>, {type}")]

    def select(self, pool, size):
        condition, sides = self.condition(pool, size), joined([self.some(pool), self.some(pool)])
        return [self.define(f"arith.select {condition}, {sides} : {self.type(size)}")]

    def through_memory(self, pool, size):
        type = self.type(size)
        memref = type.replace("tensor", "memref")
        buffer = self.define(f"bufferization.to_buffer {self.some(pool)} : {type} to {memref}")
        made = []
        for _ in range(2):
            self.lines.append(
                f"memref.store {self.element(pool, size)}, {buffer}[{self.index(0)}] : {memref}"
            )
            made.append(self.define(f"bufferization.to_tensor {buffer} : {memref} to {type}"))
        return made

    def box(self, size):
        starts = self.pick([0, 1, size // 2][: 1 + 2 * (size > 2)]), 1
        start, stride = self.pick([starts, (0, 2)])
        length = self.index(size // 2) if self.is_dynamic else size // 2
        return f"[{start}] [{length}] [{stride}]"

    def slice(self, pool, size, depth):
        if size < 2:
            return []
        whole, part, box = self.type(size), self.type(size // 2), self.box(size)
        source = self.some(pool)
        parts = [self.define(f"tensor.extract_slice {source}{box} : {whole} to {part}")]
        if self.random.random() < 0.3:
            other = f"{self.some(pool)}{self.box(size)}"
            parts.insert(0, self.define(f"tensor.extract_slice {other} : {whole} to {part}"))
        parts, made = self.steps(parts, size // 2, depth), []
        for _ in range(self.pick([1, 1, 2])):
            target = self.pick([source + box] * 3 + [self.some(pool + made) + self.box(size)])
            op = f"tensor.insert_slice {self.some(parts)} into {target} : {part} into {whole}"
            made.append(self.define(op))
        return made

    def branch(self, pool, size, depth):
        type = self.type(size)
        results = self.define(f"scf.if {self.condition(pool, size)} -> ({type}, {type}) {{", 2)
        for close in ("} else {", "}"):
            inside = self.steps(pool, size, depth)
            self.lines += [self.end("scf.yield", inside, size), close]
        return results

    def loop(self, pool, size, depth):
        type, carried = self.type(size), [self.name(), self.name()]
        low, high, step = (self.index(n) for n in (0, self.pick([0, 1, 2, 3]), 1))
        initial = joined(f"{name} = {self.some(pool)}" for name in carried)
        head = f"scf.for {self.name()} = {low} to {high} step {step} iter_args({initial})"
        results = self.define(f"{head} -> ({type}, {type}) {{", 2)
        inside = self.steps(self.pick([[], pool]) + carried, size, depth)
        self.lines += [self.end("scf.yield", inside, size), "}"]
        return results

    def until(self, pool, size, depth):
        type = self.type(size)
        zero, one, two = map(self.index, range(3))
        types, (i, x, j, y) = f"index, {type}", (self.name() for _ in range(4))
        head = f"scf.while ({i} = {zero}, {x} = {self.some(pool)}) : ({types}) -> ({types}) {{"
        _, result = self.define(head, 2)
        passed = self.some(self.steps([*pool, x], size, depth))
        goes_on = self.define(f"arith.cmpi slt, {i}, {two} : index")
        self.lines += [f"scf.condition({goes_on}) {i}, {passed} : {types}", "} do {"]
        self.lines.append(f"^bb0({j}: index, {y}: {type}):")
        passed = self.some(self.steps([y], size, 0))
        following = self.define(f"arith.addi {j}, {one} : index")
        self.lines += [f"scf.yield {following}, {passed} : {types}", "}"]
        return [result]

    def forall(self, pool, size, depth):
        if size < 2:
            return []
        whole, part, i, shared = self.type(size), self.type(size // 2), self.name(), self.name()
        length = self.index(size // 2) if self.is_dynamic else size // 2
        head = f"scf.forall ({i}) in (2) shared_outs({shared} = {self.some(pool)})"
        result, box = self.define(f"{head} -> ({whole}) {{"), f"[{i}] [{length}] [2]"
        sources = self.some(pool), shared
        parts = [self.define(f"tensor.extract_slice {s}{box} : {whole} to {part}") for s in sources]
        inserted = f"{self.some(self.steps(parts, size // 2, depth))} into {shared}{box}"
        op = f"tensor.parallel_insert_slice {inserted} : {part} into {whole}"
        self.lines += ["scf.forall.in_parallel {", op, "}", "}"]
        return [result]

    def call(self, pool, size, depth):
        name, types = f"@g{self.name()[2:]}", joined([self.type(size)] * 2)
        self.function(f"func.func private {name}", size, depth)
        arguments = joined([self.some(pool), self.some(pool)])
        return self.define(f"func.call {name}({arguments}) : ({types}) -> ({types})", 2)

    def blocks(self, pool, size):
        """A loop of `cf` branches."""
        type, (zero, one, two) = self.type(size), map(self.index, range(3))
        self.lines += [f"cf.br ^head({zero}, {self.some(pool)} : index, {type})"]
        self.lines.append(f"^head(%i: index, %carried: {type}):")
        pool = self.steps([*pool, "%carried"], size, 0)
        goes_on = self.define(f"arith.cmpi slt, %i, {two} : index")
        edge = f"^body({self.some(pool)} : {type})"
        self.lines += [f"cf.cond_br {goes_on}, {edge}, ^exit", f"^body(%passed: {type}):"]
        last = self.some(self.steps([*pool, "%passed"], size, 1))
        following = self.define(f"arith.addi %i, {one} : index")
        self.lines += [f"cf.br ^head({following}, {last} : index, {type})", "^exit:"]
        return self.steps(pool, size, 0)


_FLAT = [
    *[_Writer.generic] * 4,
    *[_Writer.insert] * 2,
    *(_Writer.constant, _Writer.transfer, _Writer.select, _Writer.through_memory),
]
_NESTED = [
    *[_Writer.slice] * 3,
    *(_Writer.branch, _Writer.loop, _Writer.until, _Writer.forall, _Writer.call),
]
