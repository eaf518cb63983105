"""Random programs that load and store through chains of views, and a way to run them."""

import random
from dataclasses import dataclass
from math import prod

from support.running import printed_by_runner
from support.transfers import accesses_as_transfers

SIZE = 512  # of the buffer under every view
LARGEST = 12  # each function is passed the numbers up to this, which hides them from folding

_UNMASKING = (
    "-lower-affine",
    "-lower-vector-mask",
    "-convert-vector-to-scf=target-rank=1 full-unroll",
)


@dataclass(frozen=True)
class Dim:
    size: int
    stride: int | None  # as the type has it
    hides_size: bool = False


def _times(a, b):
    return None if a is None or b is None else a * b


def _shown(number):
    return "?" if number is None else str(number)


def _joined(items):
    return ", ".join(map(str, items))


class _Function:
    def __init__(self, seed):
        self.rng, self.lines = random.Random(seed), []
        shape = [self.rng.choice([1, 2, 4, 4, 6]) for _ in range(self.rng.randint(1, 3))]
        order = list(range(len(shape)))
        if self.chance(0.15):
            self.rng.shuffle(order)
        self.strides = [
            prod(shape[a] for a in order[order.index(i) + 1 :]) for i in range(len(shape))
        ]
        self.dims = [Dim(n, s, self.chance(0.15)) for n, s in zip(shape, self.strides, strict=True)]
        self.name, self.offset = "%v", 0
        sizes = _joined(f"%n{d.size}" if d.hides_size else d.size for d in self.dims)
        self.lines.append(
            f"%v = memref.reinterpret_cast %m to offset: [0], sizes: [{sizes}],"
            f" strides: {self.strides} : memref<{SIZE}xi32> to {self.type()}"
        )
        for _ in range(self.rng.randint(1, 3)):
            self.rng.choice([self.subview, self.subview, self.expand, self.collapse])()
        for tag in range(3):
            self.rng.choice(
                [self.scalar, self.affine, self.box, self.masked, self.transfer, self.transfer]
            )(f"%r{tag}")

    def chance(self, probability):
        return self.rng.random() < probability

    def type(self):
        shape = "".join("?x" if d.hides_size else f"{d.size}x" for d in self.dims)
        strides = _joined(_shown(d.stride) for d in self.dims)
        if (strides, self.offset) == ("1", 0):  # MLIR takes this for the identity in places
            return f"memref<{shape}i32, strided<[1]>>"
        return f"memref<{shape}i32, strided<[{strides}], offset: {_shown(self.offset)}>>"

    def view(self, text, word, dims, offset):
        before, source = self.type(), self.name
        self.name, self.dims, self.offset = f"{source}v", dims, offset
        self.lines.append(
            f"{self.name} = memref.{text.format(source)} : {before} {word} {self.type()}"
        )

    def number(self, value, probability=0.3):
        """As it is written in a list, and as a type sees it."""
        if value <= LARGEST and self.chance(probability):
            return f"%{self.rng.choice('nnc')}{value}", None
        return str(value), value

    def subview(self):
        lists, dims, strides, total = [], [], [], self.offset
        may_drop = sum(d.size == 1 for d in self.dims) == 0
        for dim, actual in zip(self.dims, self.strides, strict=True):
            step = self.rng.choice([1, 1, 1, 2])
            start = self.rng.choice([0, self.rng.randrange(dim.size)])
            most = (dim.size - start + step - 1) // step
            size = self.rng.choice([1, most, most, self.rng.randint(1, most)])
            written = self.number(start), self.number(size, 0.15), self.number(step, 0.15)
            (_, known_start), (_, known_size), (_, known_step) = written
            lists.append([text for text, _ in written])
            moved = 0 if known_start == 0 else _times(known_start, dim.stride)
            total = None if total is None or moved is None else total + moved
            # MLIR's lowering misreads the dropped dimensions of some other subviews.
            if not (known_size == known_step == 1 and may_drop and dim.stride and self.chance(0.6)):
                dims.append(Dim(size, _times(dim.stride, known_step), known_size is None))
                strides.append(actual * step)
        if len(dims) < len(self.dims) and any(d.size == 1 for d in dims):
            return
        self.strides = strides
        box = " ".join(f"[{_joined(column)}]" for column in zip(*lists, strict=True))
        self.view(f"subview {{}}{box or '[] [] []'}", "to", dims, total)

    def is_identity(self):
        return [d.stride for d in self.dims] == [1] and self.offset == 0

    def expand(self):
        if self.is_identity() or not self.dims:
            return
        groups, dims, strides = [], [], []
        for dim, actual in zip(self.dims, self.strides, strict=True):
            inner = self.rng.choice([n for n in range(1, dim.size + 1) if dim.size % n == 0])
            if self.chance(0.5):
                new = [
                    Dim(dim.size // inner, _times(dim.stride, inner), dim.hides_size),
                    Dim(inner, dim.stride),
                ]
                strides += [actual * inner, actual]
            else:
                new = [dim]
                strides.append(actual)
            groups.append(list(range(len(dims), len(dims) + len(new))))
            dims += new
        self.strides = strides
        sizes = _joined(f"%n{d.size}" if d.hides_size else d.size for d in dims)
        self.view(f"expand_shape {{}} {groups} output_shape [{sizes}]", "into", dims, self.offset)

    def collapse(self):
        pairs = [
            axis
            for axis, (outer, inner) in enumerate(zip(self.dims, self.dims[1:], strict=False))
            if self.strides[axis] == self.strides[axis + 1] * inner.size
            and inner.size > 1
            and not (outer.size * inner.size > LARGEST and (outer.hides_size or inner.hides_size))
        ]
        if not pairs:
            return
        axis = self.rng.choice(pairs)
        outer, inner = self.dims[axis : axis + 2]
        stride = None if inner.hides_size else inner.stride
        merged = Dim(outer.size * inner.size, stride, outer.hides_size or inner.hides_size)
        groups = [[a, a + 1] if a == axis else [a] for a in range(len(self.dims)) if a != axis + 1]
        del self.strides[axis]
        dims = [*self.dims[:axis], merged, *self.dims[axis + 2 :]]
        self.view(f"collapse_shape {{}} {groups}", "into", dims, self.offset)

    def place(self, extents):
        """Indices from which so many elements fit along each dimension."""
        starts = [
            self.rng.randint(0, min(LARGEST, d.size - extents.get(a, 1)))
            for a, d in enumerate(self.dims)
        ]
        indices = _joined(f"%{self.rng.choice('nc')}{start}" for start in starts)
        return f"{self.name}[{indices}]"

    def update(self, result, type, load, store):
        """Print what one place holds, and store the double of it in another."""
        self.lines += [
            f"{result} = {load}",
            f"vector.print {result} : {type}",
            f"{result}x = arith.addi {result}, {result} : {type}",
            store,
        ]

    def scalar(self, r):
        load = f"memref.load {self.place({})} : {self.type()}"
        self.update(r, "i32", load, f"memref.store {r}x, {self.place({})} : {self.type()}")

    def affine(self, r):
        def place():
            forms = ["%k mod {}", "(%k * 3 + symbol(%n1)) mod {}", "%n{} - 1", "{} - 1"]
            indices = [
                self.rng.choice(forms + ["%k"] * 4 * (d.size > 1)).format(min(d.size, LARGEST))
                for d in self.dims
            ]
            return f"{self.name}[{_joined(indices)}] : {self.type()}"

        self.lines.append("affine.for %k = 0 to 2 {")
        self.update(r, "i32", f"affine.load {place()}", f"affine.store {r}x, {place()}")
        self.lines.append("}")

    def extents(self, axes):
        return {axis: self.rng.randint(1, min(4, self.dims[axis].size)) for axis in axes}

    def box(self, r):
        if not self.dims or self.dims[-1].stride != 1:
            return
        extents = self.extents(range(len(self.dims))[-self.rng.randint(1, 2) :])
        type = f"vector<{'x'.join(map(str, extents.values()))}xi32>"
        types = f": {self.type()}, {type}"
        load = f"vector.load {self.place(extents)} {types}"
        self.update(r, type, load, f"vector.store {r}x, {self.place(extents)} {types}")

    def mask(self, name, shape):
        def bits(shape):
            return [bits(shape[1:]) for _ in range(shape[0])] if shape else int(self.chance(0.7))

        type = f"vector<{'x'.join(map(str, shape))}xi1>"
        self.lines.append(f"{name} = arith.constant dense<{bits(shape)}> : {type}")
        return type

    def masked(self, r):
        if not self.dims or self.dims[-1].stride != 1:
            return
        extents = self.extents([len(self.dims) - 1])
        (count,) = extents.values()
        type = f"vector<{count}xi32>"
        types = f": {self.type()}, {self.mask(f'{r}k', [count])}, {type}"
        self.lines.append(f"{r}p = arith.constant dense<-2> : {type}")
        load = f"vector.maskedload {self.place(extents)}, {r}k, {r}p {types} into {type}"
        self.update(r, type, load, f"vector.maskedstore {self.place(extents)}, {r}k, {r}x {types}")

    def transfer(self, r):
        if not self.dims:
            return
        rank = len(self.dims)
        axes = self.rng.sample(range(rank), self.rng.randint(1, min(2, rank)))
        inside = self.extents([axis for axis in axes if self.chance(0.7)])
        shape = [inside.get(axis, 3) for axis in axes]
        type = f"vector<{'x'.join(map(str, shape))}xi32>"
        map_text = (
            f"({_joined(f'd{a}' for a in range(rank))}) -> ({_joined(f'd{a}' for a in axes)})"
        )
        flags = _joined(str(axis in inside and self.chance(0.8)).lower() for axis in axes)
        options = f"{{in_bounds = [{flags}], permutation_map = affine_map<{map_text}>}}"
        mask = self.mask(f"{r}k", [inside.get(axis, 3) for axis in sorted(axes)])
        # MLIR cannot lower all masked 2-D transfers.
        style = self.rng.choice(["plain", "operand", "region"]) if len(axes) == 1 else "plain"
        operand = f", {r}k" if style == "operand" else ""
        tail, memref = f"{operand} {options} :", self.type()
        load = f"vector.transfer_read {self.place(inside)}, %pad{tail} {memref}, {type}"
        store = f"vector.transfer_write {r}x, {self.place(inside)}{tail} {type}, {memref}"
        if style == "region":
            load = f"vector.mask {r}k {{ {load} }} : {mask} -> {type}"
            store = f"vector.mask {r}k {{ {store} }} : {mask}"
        self.update(r, type, load, store)


def module(seeds):
    """`main` runs a function for each seed on a fresh buffer, and prints a hash of the buffer."""
    numbers, buffer = range(LARGEST + 1), f"memref<{SIZE}xi32>"
    constants = "\n".join(f"%c{n} = arith.constant {n} : index" for n in numbers)
    parameters = _joined(f"%n{n}: index" for n in numbers)
    functions, calls = [], []
    for seed in seeds:
        body = "\n".join(_Function(seed).lines)
        functions.append(
            f"func.func @f{seed}(%m: {buffer}, {parameters}) {{\n{constants}\n"
            f"%pad = arith.constant -1 : i32\n{body}\nreturn\n}}"
        )
        calls.append(
            f'vector.print str "seed {seed}\\n"\n'
            f"call @f{seed}(%m, {_joined(f'%c{n}' for n in numbers)})"
            f" : ({buffer}{', index' * len(numbers)}) -> ()\n"
            f"call @reset(%m) : ({buffer}) -> ()"
        )
    functions, calls = "\n".join(functions), "\n".join(calls)
    return f"""{functions}
    func.func @reset(%m: {buffer}) {{
      %prime = arith.constant 1000003 : i32
      %hash = affine.for %i = 0 to {SIZE} iter_args(%h = %prime) -> i32 {{
        %old = affine.load %m[%i] : {buffer}
        %new = arith.index_cast %i : index to i32
        affine.store %new, %m[%i] : {buffer}
        %scaled = arith.muli %h, %prime : i32
        %next = arith.addi %scaled, %old : i32
        affine.yield %next : i32
      }}
      vector.print %hash : i32
      return
    }}
    func.func @main() {{
      {constants}
      %m = memref.alloca() : {buffer}
      call @reset(%m) : ({buffer}) -> ()
      {calls}
      return
    }}"""


def printed(text):
    """What each seed's function prints under mlir-runner."""
    return printed_by_runner(accesses_as_transfers(text), passes=_UNMASKING).split("seed ")[1:]
