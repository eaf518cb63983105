"""Programs around a `vector.contract`, written together with their results in float64."""

import re
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tilewright.interpreter import exchange
from tilewright.interpreter.calling import entering
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.options import Options
from tilewright.interpreter.gpu import waves
from tilewright.ir.traversal import nested_ops

from support.amd_programs import TYPES

DTYPES = TYPES | {"f64": np.float64, "i16": np.int16, "i1": bool}
DTYPES["f8E8M0FNU"] = ml_dtypes.float8_e8m0fnu


def shaped(kind, shape, element):
    return f"{kind}<{'x'.join([*map(str, shape), element])}>"


@dataclass
class Vector:
    name: str
    element: str
    exact: np.ndarray

    @property
    def type(self):
        return shaped("vector", self.exact.shape, self.element)


class Program:
    """`@main`, on memrefs. Its numbers are so small that no sum is rounded, in any order."""

    def __init__(self, seed=0):
        self.random, self.lines = np.random.default_rng(seed), []
        self.types, self.arrays, self.expected = [], [], []

    @property
    def text(self):
        body = "\n".join(self.lines)
        used = sorted(set(re.findall(r"%c(\d+)\b", body)))
        constants = "".join(f"%c{n} = arith.constant {n} : index\n" for n in used)
        arguments = ", ".join(f"%m{i}: {type}" for i, type in enumerate(self.types))
        return f"func.func @main({arguments}) {{\n{constants}{body}\nreturn\n}}\n"

    def assert_results(self, run):
        """`run` takes the arrays, and changes them."""
        arrays = [each.copy() for each in self.arrays]
        run(*arrays)
        for found, wanted in zip(arrays, self.expected, strict=True):
            np.testing.assert_array_equal(np.float64(found), np.float64(wanted))

    def in_c(self, arrays):
        """A dynamic memref is followed by its sizes."""
        pairs = zip(arrays, self.types, strict=True)
        return [x for array, type in pairs for x in (array, *array.shape[: type.count("?")])]

    def value(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def op(self, text, element, exact):
        """In `text`, TYPE stands for the result's."""
        exact = np.asarray(exact, np.float64)
        name = self.value(text.replace("TYPE", shaped("vector", exact.shape, element)))
        return Vector(name, element, exact)

    def numbers(self, shape, element):
        if element == "f8E8M0FNU":
            return (2.0 ** self.random.integers(-2, 3, shape)).astype(DTYPES[element])
        high = 128 if element == "i8" else 4
        return self.random.integers(-high, high, shape).astype(DTYPES[element])

    def memory(self, array, element, dynamic=False):
        self.arrays.append(array)
        self.expected.append(array.copy())
        self.types.append(shaped("memref", ["?"] * array.ndim if dynamic else array.shape, element))
        return f"%m{len(self.types) - 1}[{', '.join(['%c0'] * array.ndim)}]", self.types[-1]

    def mask(self, sizes, shape):
        operands = ", ".join(f"%c{size}" for size in sizes)
        exact = np.zeros(shape)
        exact[tuple(map(slice, sizes))] = 1
        return self.op(f"vector.create_mask {operands} : TYPE", "i1", exact)

    def read(self, shape, element, within=None, box=None, padding=0, array=None):
        """From a dynamic memref of the size `within`, which may end first, or under a mask."""
        array = self.numbers(within or shape, element) if array is None else array
        place, memref = self.memory(array, element, dynamic=bool(within))
        inside = tuple(map(slice, map(min, shape, array.shape, box or shape)))
        padding = padding or int(element == "f8E8M0FNU")
        exact = np.full(shape, np.float64(padding))
        exact[inside] = array[inside]
        number = float(padding) if "f" in element else padding
        operands = f"{place}, {self.value(f'arith.constant {number} : {element}')}"
        operands += f", {self.mask(box, shape).name}" if box else ""
        return self.op(f"vector.transfer_read {operands} : {memref}, TYPE", element, exact)

    def write(self, vector, within=None, box=None):
        shape = vector.exact.shape
        array = self.numbers(within or shape, vector.element)
        place, memref = self.memory(array, vector.element, dynamic=bool(within))
        inside = tuple(map(slice, map(min, shape, array.shape, box or shape)))
        self.expected[-1][inside] = vector.exact[inside]
        line = f"vector.transfer_write {vector.name}, {place} : {vector.type}, {memref}"
        if box:
            mask = self.mask(box, shape)
            line = f"vector.mask {mask.name} {{ {line} }} : {mask.type}"
        self.lines.append(line)
        return self

    def splat(self, number, shape, element):
        literal = float(number) if "f" in element else number
        return self.op(f"arith.constant dense<{literal}> : TYPE", element, np.full(shape, number))

    def cast(self, op, x, element):
        exact = x.exact % 256 if op in ("extui", "uitofp") else x.exact.astype(DTYPES[element])
        return self.op(f"arith.{op} {x.name} : {x.type} to TYPE", element, exact)

    def binary(self, op, x, y, function):
        return self.op(
            f"arith.{op} {x.name}, {y.name} : TYPE", x.element, function(x.exact, y.exact)
        )

    def broadcast(self, x, *shape):
        exact = np.broadcast_to(x.exact, shape)
        return self.op(f"vector.broadcast {x.name} : {x.type} to TYPE", x.element, exact)

    def reshape(self, x, *shape):
        exact = x.exact.reshape(shape)
        return self.op(f"vector.shape_cast {x.name} : {x.type} to TYPE", x.element, exact)

    def transpose(self, x, *order):
        text = f"vector.transpose {x.name}, {list(order)} : {x.type} to TYPE"
        return self.op(text, x.element, x.exact.transpose(order))

    def insert(self, part, rest, *offsets):
        exact = rest.exact.copy()
        exact[tuple(map(slice, offsets, np.add(offsets, part.exact.shape)))] = part.exact
        place = f"{{offsets = {list(offsets)}, strides = {[1] * len(offsets)}}}"
        text = (
            f"vector.insert_strided_slice {part.name}, {rest.name} {place} : {part.type} into TYPE"
        )
        return self.op(text, rest.element, exact)

    def scaled(self, rows, depth, element, wide="f32", block=32):
        """An MX matrix, with its scales along each row."""
        x = self.read((rows, depth), element)
        scales = self.read((rows, depth // block), "f8E8M0FNU")
        repeated = self.transpose(self.broadcast(scales, block, *scales.exact.shape), 1, 2, 0)
        return self.scale(x, self.reshape(repeated, rows, depth), wide)

    def scale(self, x, scales, wide):
        text = f"arith.scaling_extf {x.name}, {scales.name} : {x.type}, {scales.type} to TYPE"
        return self.op(text, wide, x.exact * scales.exact)

    def contract(self, spec, a, b, c, box=None, kind="add"):
        """`spec` is as for einsum. `box` gives a mask's size for each loop, by its letter."""
        maps = spec.replace("->", ",").split(",")
        loops = sorted(set("".join(maps)))
        listed = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(m)})>" for m in maps)
        kinds = ", ".join('"parallel"' if loop in maps[2] else '"reduction"' for loop in loops)
        text = (
            f"vector.contract {{indexing_maps = [{listed}], iterator_types = [{kinds}], kind ="
            f" #vector.kind<{kind}>}} {a.name}, {b.name}, {c.name} : {a.type}, {b.type} into TYPE"
        )
        sizes = dict(zip(maps[0] + maps[1], a.exact.shape + b.exact.shape, strict=True))
        limits = sizes | (box or {})
        if box:
            mask = self.mask(*([each[loop] for loop in loops] for each in (limits, sizes)))
            text = f"vector.mask {mask.name} {{ {text} }} : {mask.type} -> TYPE"
        in_a, in_b, in_c = (tuple(slice(limits[loop]) for loop in each) for each in maps)
        exact = c.exact.copy()
        exact[in_c] += np.einsum(spec, a.exact[in_a], b.exact[in_b])
        return self.op(text, c.element, exact)

    def product(self, spec, element="f16", total="f32", extend=("", ""), box=None, **sizes):
        """Of three operands that are read whole."""
        shapes = [[sizes[loop] for loop in m] for m in spec.replace("->", ",").split(",")]
        elements = [element] * 2 if isinstance(element, str) else element
        a, b, c = map(self.read, shapes, [*elements, total])
        a, b = (self.cast(op, x, total) if op else x for op, x in zip(extend, (a, b), strict=True))
        return self.contract(spec, a, b, c, box)


def emulator(module, lanes):
    """Runs the module's kernel as one wave."""
    kernel = next(op for op in nested_ops(module) if op.name == "gpu.func")

    def run(*arrays):
        m, pairs = Machine(Options()), zip(arrays, kernel.arguments, strict=True)
        memories = [exchange.MemoryArgument(m, kernel, a, given.type, "it") for a, given in pairs]
        with entering(kernel):
            waves.launch(m, kernel, (1, 1, 1), (lanes, 1, 1), lambda: [x.view for x in memories])
        for memory in memories:
            memory.finish()

    return run
