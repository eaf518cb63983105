"""Scaled MFMAs whose scales come through chains of inserts and extracts."""

from math import prod

from support.programs.writer import Writer, joined, vector

E8M0 = "f8E8M0FNU"
_SHAPES = [(8,), (4,), (5,), (6,), (7,), (13,), (2, 4), (3, 3), (2, 2), (2, 3, 2), (5, 1)]
_ELEMENTS = ["f4E2M1FN", "f8E4M3FN", "f8E5M2", "f6E2M3FN", "f6E3M2FN"]


class Scales(Writer):
    def body(self):
        self.sizes, count = self.pick([("16x16x128", 4), ("32x32x64", 16)])
        self.acc_type = vector([count], "f32")
        self.sources, self.registers = [], []  # (name, shape), and (name, shape, byte)
        self.repeat(self.statement, 3, 0.4)

    def statement(self):
        acc = self.argument(self.acc_type, "%acc")
        if self.sometimes("loops", 0.15):
            name = self.fresh()
            header = f"{self.loop_header(f'{name}_i')} iter_args({name}_acc = {acc})"
            with self.region(f"{name} = {header} -> {self.acc_type}", self.sources, self.registers):
                self.lines.append(f"scf.yield {self.mfma(f'{name}_acc')} : {self.acc_type}")
        else:
            name = self.mfma(acc)
        self.results[name] = self.acc_type

    def mfma(self, acc):
        factors, types = [], []
        for _ in "ab":
            scale, scale_type, byte = self.part(self.scale)
            element = self.pick(_ELEMENTS)
            type = vector([32], element)
            factors.append(f"({scale}[{byte}] * {self.argument(type, f'%{element}')})")
            types += [scale_type, type]
        sum = f"{' * '.join(factors)} + {acc}"
        return self.define(
            f"amdgpu.scaled_mfma {self.sizes} {sum} : {joined(types)}, {self.acc_type}"
        )

    def scale(self):
        if self.sometimes("scalar scales", 0.15):
            return self.scalar(), E8M0, 0
        if not (self.registers and self.sometimes("shared registers")):
            self.repeat(self.insert, 5, 0.3)
        name, shape, byte = self.registers[-1]
        if self.sometimes("other bytes", 0.4, 0.6):
            byte = self.between(0, 3)
        return name, vector(shape, E8M0), byte

    def insert(self):
        scalar = self.scalar()
        if self.registers and self.chance(0.6):
            into, shape, _ = self.pick(self.registers[::-1])
        else:
            shape = (2, 2) if self.sometimes("square registers", 0.15) else (4,)
            if self.chance(0.3):
                into = self.define(f"arith.constant dense<1.0> : {vector(shape, E8M0)}")
            else:
                into = self.argument(vector(shape, E8M0))
        byte = self.between(0, 3)
        at = self.position(divmod(byte, 2) if shape[1:] else [byte], shape, "dynamic inserts")
        name = self.define(
            f"vector.insert {scalar}, {into}[{at}] : {E8M0} into {vector(shape, E8M0)}"
        )
        self.registers.append((name, shape, byte))

    def position(self, numbers, shape, feature):
        def written(number, size):
            if self.sometimes(feature, 0.15):
                return self.up_to(size - 1)
            return self.index(number) if self.sometimes("constant operands", 0.15) else number

        return joined(map(written, numbers, shape))

    def scalar(self):
        if self.sometimes("scalar arguments", 0.15):
            return self.argument(E8M0)
        name, shape = self.source()
        sizes = [int(str(size).strip("[]")) for size in shape]
        if shape[1:] and shape[-1] == 1 and self.chance(0.5):
            sizes.pop()  # the verifier lets a last index of 0 be left out
        at = self.position([self.between(0, n - 1) for n in sizes], sizes, "dynamic extracts")
        return self.define(f"vector.extract {name}[{at}] : {E8M0} from {vector(shape, E8M0)}")

    def source(self):
        if self.registers and self.sometimes("extracts from registers", 0.2):
            return self.pick(self.registers)[:2]
        if self.sources and self.chance(0.5):
            return self.pick(self.sources)
        if self.sometimes("scalable sources", 0.1):
            shape = self.pick([("[8]",), (2, "[4]")])
            return self.argument(vector(shape, E8M0)), shape
        shape = self.pick(
            [(3,), (1,), (1, 2)] if self.sometimes("small sources", 0.15) else _SHAPES
        )
        self.sources.append((self.vector_of(shape), shape))
        return self.sources[-1]

    def vector_of(self, shape):
        """Canonicalization folds extractions through most of these, before or after it packs."""
        type = vector(shape, E8M0)
        if not self.sometimes("computed sources", 0.4, 0.6):
            return self.argument(type)
        match self.pick(["row", "cast", "slice", "broadcast", "transpose", "constant"]):
            case "row":
                old = vector((3, *shape), E8M0)
                at = self.position([self.between(0, 2)], [3], "dynamic extracts")
                return self.define(f"vector.extract {self.argument(old)}[{at}] : {type} from {old}")
            case "cast":
                shape, op = (1, prod(shape)), "shape_cast {}"
            case "slice":
                box = f"offsets = [{self.between(0, 2)}], sizes = [{shape[0]}], strides = [1]"
                shape, op = (shape[0] + 2, *shape[1:]), f"extract_strided_slice {{}} {{{{{box}}}}}"
            case "broadcast":
                shape, op = shape[1:] or (1,), "broadcast {}"
            case "transpose":
                shape, op = shape[::-1], f"transpose {{}}, {list(range(len(shape)))[::-1]}"
            case "constant":
                return self.define(f"arith.constant dense<{self.powers(shape)}> : {type}")
        old = vector(shape, E8M0)
        return self.define(f"vector.{op.format(self.argument(old))} : {old} to {type}")

    def powers(self, shape):
        if not shape:
            return 2.0 ** self.between(-3, 3)
        return [self.powers(shape[1:]) for _ in range(shape[0])]
