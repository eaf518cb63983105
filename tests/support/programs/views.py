"""Loads and stores through chains of subviews, expansions and collapses."""

from dataclasses import dataclass, replace
from math import prod

from support.programs.writer import Writer, joined, vector

# The features that mlir-runner cannot run, or runs wrongly.
UNRUNNABLE = ("gpu", "ambiguous drops", "masked matrices", "scalable vectors", "0-d vectors")


@dataclass(frozen=True)
class Number:
    value: int  # for an offset that the checker chooses, the largest
    is_known: bool = True  # to the type

    def __mul__(self, other):
        return Number(self.value * other.value, self.is_known and other.is_known)

    def __add__(self, other):
        return Number(self.value + other.value, self.is_known and other.is_known)

    def __str__(self):
        return str(self.value) if self.is_known else "?"


ZERO, ONE = Number(0), Number(1)


@dataclass(frozen=True)
class View:
    name: str
    sizes: list[Number]
    strides: list[Number]
    offset: Number
    is_plain: bool  # its type has no layout
    space: str

    @property
    def rank(self):
        return len(self.sizes)

    @property
    def is_identity(self):
        """MLIR takes `strided<[1]>` for the identity too."""
        return self.is_plain or (self.strides in ([], [ONE]) and self.offset == ZERO)

    @property
    def has_rows(self):
        return self.strides[-1:] == [ONE]

    @property
    def type(self):
        layout = f", strided<[{joined(self.strides)}], offset: {self.offset}>" * (not self.is_plain)
        return f"memref<{'x'.join([*map(str, self.sizes), 'i32'])}{layout}{self.space}>"


def _row_major(sizes):
    return [prod(sizes[axis + 1 :], start=ONE) for axis in range(len(sizes))]


def _may_drop(dims, dropped):
    """MLIR's verifier drops the first dimensions of size 1 that have the dropped strides."""
    surplus, counted = [str(dims[axis][1]) for axis in dropped], []
    for size, stride in dims:
        if size == ONE and str(stride) in surplus:
            surplus.remove(str(stride))
        else:
            counted.append(str(stride))
    return counted == [str(stride) for axis, (_, stride) in enumerate(dims) if axis not in dropped]


class Views(Writer):
    def body(self):
        self.views = [self.source()]
        self.repeat(self.step, 3, 0.4)

    def step(self):
        makers = [self.subview, self.subview, self.expand, self.collapse]
        self.repeat(lambda: self.pick(makers)(self.views[-1]), 3, 0.35)
        self.repeat(self.access, 2, 0.3)

    def source(self):
        sizes = [Number(self.pick([4, 6, 2, 1, 8])) for _ in range(self.pick([1, 2, 2, 2, 3, 3]))]
        space = ", 3" * self.sometimes("gpu", 0.25, 1)
        view = View("%m", sizes, _row_major(sizes), ZERO, True, space)
        if self.sometimes("layouts", 0.35, 1):
            order, gap = self.shuffled(range(len(sizes))), self.pick([0, 0, 1])
            strides = _row_major([sizes[axis] + Number(gap) for axis in order])
            strides = [strides[order.index(axis)] for axis in range(len(sizes))]
            view = replace(view, strides=strides, offset=Number(self.pick([0, 3])), is_plain=False)
        self.argument(view.type, view.name)
        self.end = self.last_address(view, [size.value - 1 for size in sizes])
        if not self.sometimes("dynamic sources", 0.3, 1):
            return view

        def hidden(number):
            return Number(number.value, self.chance(0.5))

        cast = replace(view, name="%dynamic", sizes=list(map(hidden, sizes)))
        if view.is_plain:
            cast = replace(cast, strides=_row_major(cast.sizes))
        else:
            cast = replace(cast, strides=list(map(hidden, strides)), offset=hidden(view.offset))
        self.at_top(cast.name, f"memref.cast %m : {view.type} to {cast.type}")
        return cast

    def last_address(self, view, at):
        return view.offset.value + sum(i * s.value for i, s in zip(at, view.strides, strict=True))

    def opaque(self, number):
        """A number that no pass can see."""
        self.declarations = (
            "func.func private @zero() -> index {\n"
            "  %0 = arith.constant 0 : index\n  return %0 : index\n}\n"
        )
        zero = self.at_top("%zero", "func.call @zero() : () -> index")
        return self.at_top(f"%n{number}", f"arith.addi {zero}, {self.index(number)} : index")

    def written(self, number):
        if number.is_known:
            return number.value
        return self.pick([self.opaque, self.opaque, self.index])(number.value)

    def add_view(self, op, word, old, **changes):
        new = replace(old, name=self.fresh(), **changes)
        self.define(f"memref.{op} : {old.type} {word} {new.type}")
        self.views.append(new)

    def subview(self, old):
        box, kept, offset = [], [], old.offset
        for whole, stride in zip(old.sizes, old.strides, strict=True):
            step = 2 if self.sometimes("steps", 0.4) else 1
            start = self.between(0, whole.value - 1) if self.chance(0.5) else 0
            most = (whole.value - start + step - 1) // step
            size = self.pick([most, most, 1, None]) or self.between(1, most)
            start = Number(start, not self.sometimes("dynamic offsets", 0.6))
            size = Number(size, not self.sometimes("dynamic sizes"))
            step = Number(step, not self.sometimes("dynamic steps", 0.2))
            is_free = not start.is_known and self.chance(0.5)
            first = self.up_to(start.value) if is_free else self.written(start)
            box.append((first, self.written(size), self.written(step)))
            offset += ZERO if start == ZERO else start * stride
            kept.append((size, stride * step))
        dropped = [axis for axis, (size, _) in enumerate(kept) if size == ONE and self.chance(0.6)]
        is_clear = all(
            stride.is_known and (axis in dropped) == (size.value == 1)
            for axis, (size, stride) in enumerate(kept)
        )
        if (is_clear or self.sometimes("ambiguous drops", 0.7, 1)) and _may_drop(kept, dropped):
            kept = [each for axis, each in enumerate(kept) if axis not in dropped]
        lists = " ".join(f"[{joined(each[n] for each in box)}]" for n in range(3))
        sizes, strides = ([each[n] for each in kept] for n in range(2))
        changes = {"sizes": sizes, "strides": strides, "offset": offset, "is_plain": False}
        self.add_view(f"subview {old.name}{lists}", "to", old, **changes)

    def expand(self, old):
        if not 0 < old.rank < 4:
            return self.subview(old)
        groups, sizes, strides = [], [], []
        chosen = self.between(0, old.rank - 1)
        for axis, (size, stride) in enumerate(zip(old.sizes, old.strides, strict=True)):
            parts = [size.value]
            while len(parts) < 3 and ((axis, len(parts)) == (chosen, 1) or self.chance(0.15)):
                divisors = [n for n in range(2, parts[-1] + 1) if parts[-1] % n == 0]
                inner = self.pick([*divisors, 1])
                parts[-1:] = parts[-1] // inner, inner
            hidden = None if size.is_known else self.between(0, len(parts) - 1)
            parts = [Number(part, n != hidden) for n, part in enumerate(parts)]
            groups.append(list(range(len(sizes), len(sizes) + len(parts))))
            sizes += parts
            strides += [stride * each for each in _row_major(parts)]
        op = f"expand_shape {old.name} {groups} output_shape [{joined(map(self.written, sizes))}]"
        self.add_reshape(op, old, sizes, strides)

    def collapse(self, old):
        joints = [
            axis
            for axis in range(1, old.rank)
            if old.strides[axis - 1].value == (old.strides[axis] * old.sizes[axis]).value
        ]
        if not joints:
            return self.expand(old)
        chosen, groups = self.pick(joints), []
        for axis in range(old.rank):
            if axis == chosen or (axis in joints and self.chance(0.4)):
                groups[-1].append(axis)
            else:
                groups.append([axis])

        def stride(group):
            """As MLIR infers it."""
            *outer, last = group
            if outer and old.sizes[last] == ONE:
                return stride(outer)
            is_known = old.strides[last].is_known and (old.sizes[last].is_known or not outer)
            return Number(old.strides[last].value, is_known)

        sizes = [prod((old.sizes[axis] for axis in group), start=ONE) for group in groups]
        self.add_reshape(f"collapse_shape {old.name} {groups}", old, sizes, [*map(stride, groups)])

    def add_reshape(self, op, old, sizes, strides):
        strides = _row_major(sizes) if old.is_identity else strides
        self.add_view(op, "into", old, sizes=sizes, strides=strides, is_plain=old.is_identity)

    def access(self):
        view = self.pick(self.views) if self.chance(0.15) else self.views[-1]
        makers = {self.scalar: 2, self.affine: 3, self.transfer: 7 * (view.rank > 0)}
        if view.has_rows:
            makers |= {self.box: 4, self.masked: 3}
            if view.space:
                makers |= {self.matrix: 12, self.copy: 8, self.ldmatrix: 8}
        self.weighted(makers)(view)

    def place(self, view, extents=(), *, span=1):
        """Indices from which `extents` fit along their axes, and `span` elements in the buffer."""
        extents = dict(extents)
        at = [self.between(0, s.value - extents.get(a, 1)) for a, s in enumerate(view.sizes)]
        if self.last_address(view, at) + span - 1 > self.end:
            at = [0] * view.rank
        written = (self.pick([self.index, self.opaque, self.up_to])(each) for each in at)
        return f"{view.name}[{joined(written)}]"

    def room(self, view):
        """How many elements of the buffer there are from the view's first."""
        return self.end - view.offset.value + 1

    def load_or_store(self, type, load, store):
        """`store` has a `$` for the value."""
        if self.chance(0.4):
            self.lines.append(store.replace("$", self.argument(type)))
        else:
            self.lines.append(f"vector.print {self.define(load)} : {type}")

    def scalar(self, view):
        place = f"{self.place(view)} : {view.type}"
        if self.sometimes("atomics", 0.3, 0.6):
            operands = f"{self.argument('i32')}, {self.place(view)}"
            self.define(f"memref.atomic_rmw addi {operands} : (i32, {view.type}) -> i32")
        self.load_or_store("i32", f"memref.load {place}", f"memref.store $, {place}")

    def affine(self, view):
        counter = f"{self.fresh()}_k"
        with self.region(f"affine.for {counter} = 0 to 2", self.views):
            if view.rank and view.sizes[0].value > 1 and self.sometimes("moving views"):
                view = self.moving_view(view, counter)
            extents = (
                self.extents(view, [view.rank - 1]) if view.has_rows and self.chance(0.3) else {}
            )
            indices = []
            for axis, size in enumerate(view.sizes):
                count = size.value - extents.get(axis, 1) + 1
                match self.pick(["counter", "constant", "symbol", "sum", "quotient"]):
                    case "counter":
                        indices.append(counter if count > 1 else 0)
                    case "constant":
                        indices.append(count - 1)
                    case "symbol":
                        indices.append(f"symbol({self.opaque(count)}) - 1")
                    case "sum":
                        indices.append(f"({counter} * 3 + symbol({self.up_to(2)})) mod {count}")
                    case "quotient":
                        indices.append(f"({counter} + {2 * count - 2}) floordiv 2")
            place, type, op = f"{view.name}[{joined(indices)}] : {view.type}", "i32", "affine."
            if extents:
                type, op = vector(extents.values(), "i32"), "affine.vector_"
                place += f", {type}"
            self.load_or_store(type, f"{op}load {place}", f"{op}store $, {place}")

    def moving_view(self, old, counter):
        """Its first offset is the loop's counter, which is a dimension and no symbol."""
        sizes = [Number(old.sizes[0].value - 1), *old.sizes[1:]]
        offsets = [counter, *[0] * (old.rank - 1)]
        box = f"[{joined(offsets)}] [{joined(map(self.written, sizes))}] {[1] * old.rank}"
        offset = old.offset + Number(old.strides[0].value, False)
        self.add_view(
            f"subview {old.name}{box}", "to", old, sizes=sizes, offset=offset, is_plain=False
        )
        return self.views[-1]

    def extents(self, view, axes):
        return {axis: self.pick([2, 4, 3, 1]) % (view.sizes[axis].value + 1) or 1 for axis in axes}

    def box_at(self, view, rank):
        """A place and a shape. One row may run past the end of the view's."""
        if rank == 1 and self.sometimes("long rows", 0.3, 0.7):
            count = min(4, self.room(view))
            return self.place(view, span=count), [count]
        extents = self.extents(view, range(view.rank)[-rank:])
        return self.place(view, extents), list(extents.values())

    def box(self, view):
        place, shape = self.box_at(view, self.pick([1, 1, 2]))
        type = vector([] if self.sometimes("0-d vectors", 0.1) else shape, "i32")
        place += f" : {view.type}, {type}"
        self.load_or_store(type, f"vector.load {place}", f"vector.store $, {place}")

    def masked(self, view):
        load, store = self.pick([("maskedload", "maskedstore"), ("expandload", "compressstore")])
        is_matrix = load == "maskedload" and self.sometimes("masked matrices")
        place, shape = self.box_at(view, 1 + is_matrix)
        type, operands = vector(shape, "i32"), f"{place}, {self.mask(shape)}"
        types = f"{view.type}, {vector(shape, 'i1')}, {type}"
        others = self.define(f"arith.constant dense<-2> : {type}")
        load = f"vector.{load} {operands}, {others} : {types} into {type}"
        self.load_or_store(type, load, f"vector.{store} {operands}, $ : {types}")

    def transfer(self, view):
        dims, rank = range(view.rank), min(view.rank, self.pick([1, 1, 2]))
        axes = (self.shuffled(dims) if self.sometimes("permutations", 0.5, 0.8) else dims)[-rank:]
        if self.sometimes("0-d vectors", 0.1):
            axes = []
        inside = self.extents(view, [axis for axis in axes if not self.chance(0.35)])
        sizes = {axis: inside.get(axis) or self.pick([3, 1, 8]) for axis in axes}
        flags = [axis in inside and not self.chance(0.2) for axis in axes]
        if axes and not flags[-1] and self.sometimes("scalable vectors", 0.2):
            sizes[axes[-1]] = "[2]"
        results, shape = [f"d{axis}" for axis in axes], list(sizes.values())
        is_write = self.chance(0.4)
        if axes and not is_write and self.sometimes("broadcasts", 0.2):
            results, shape, flags = ["0", *results], [2, *shape], [True, *flags]
        style = "plain"
        if len(shape) == 1 or (shape and self.sometimes("masked matrices")):
            style = self.pick(["plain", "plain", "operand", "region"])
        mask_shape = [sizes[axis] for axis in sorted(axes)]
        mask = style != "plain" and self.mask(mask_shape)
        map = f"affine_map<({joined(f'd{dim}' for dim in dims)}) -> ({joined(results)})>"
        tail = f", {mask}" * (style == "operand")
        tail += f" {{in_bounds = {str(flags).lower()}, permutation_map = {map}}}"
        type, place = vector(shape, "i32"), self.place(view, inside)
        if is_write:
            op = f"vector.transfer_write {self.argument(type)}, {place}{tail} : {type}, {view.type}"
        else:
            pad = self.at_top("%pad", "arith.constant -1 : i32")
            op = f"vector.transfer_read {place}, {pad}{tail} : {view.type}, {type}"
        if style == "region":
            op = f"vector.mask {mask} {{ {op} }} : {vector(mask_shape, 'i1')}"
            op += f" -> {type}" * (not is_write)
        self.lines.append(op if is_write else f"vector.print {self.define(op)} : {type}")

    def matrix(self, view):
        lead = self.pick([2, 3, 4, 8])
        if self.room(view) < lead + 2:
            return self.scalar(view)
        type = '!gpu.mma_matrix<2x2xi32, "COp">'
        options = f"{{leadDimension = {lead} : index{', transpose' * self.chance(0.3)}}}"
        load = f"{self.place(view, span=lead + 2)} {options} : {view.type} -> {type}"
        name = self.define(f"gpu.subgroup_mma_load_matrix {load}")
        name = self.define(
            f"gpu.subgroup_mma_elementwise addi {name}, {name} : ({type}, {type}) -> {type}"
        )
        store = f"{self.place(view, span=lead + 2)} {options} : {type}, {view.type}"
        self.lines.append(f"gpu.subgroup_mma_store_matrix {name}, {store}")

    def ldmatrix(self, view):
        if self.room(view) < 4:
            return self.scalar(view)
        tiles = self.pick([1, 2, 4])
        type, options = (
            vector([tiles, 1], "i32"),
            f"{{numTiles = {tiles} : i32, transpose = false}}",
        )
        op = f"nvgpu.ldmatrix {self.place(view, span=4)} {options} : {view.type} -> {type}"
        self.results[self.define(op)] = type

    def copy(self, view):
        other = self.pick([each for each in self.views if each.has_rows])
        source, target = self.shuffled([view, other])
        count = self.pick([n for n in (1, 2, 4) if n <= min(self.room(view), self.room(other))])
        operands = [self.place(source, span=count), self.place(target, span=count), count]
        if self.chance(0.4):
            operands.append(self.up_to(count))
        types = f"{source.type} to {target.type}"
        token = self.define(f"nvgpu.device_async_copy {joined(operands)} : {types}")
        group = self.define(f"nvgpu.device_async_create_group {token}")
        self.lines.append(f"nvgpu.device_async_wait {group}")
