"""gfx1250's scaled extensions, on values that are shared, computed, and carried by control flow."""

from support.programs.writer import Writer, vector

SCALES = "vector<4xf8E8M0FNU>"
_COUNTS = {"f4E2M1FN": 8, "f6E2M3FN": 16, "f6E3M2FN": 16, "f8E4M3FN": 8, "f8E5M2": 8}
# The block size, first lane and first byte that the verifier allows.
_NARROW = [(size, lane, byte) for size in (32, 16) for lane in (0, 16) for byte in (0, size // 16)]
_FP8 = [*((32, lane, byte) for lane in (0, 16) for byte in range(4)), (16, 0, 0), (16, 16, 2)]


class Extensions(Writer):
    def body(self):
        self.values = []  # (name, type)
        self.repeat(self.statement, 4, 0.5)

    def statement(self):
        element = self.pick(list(_COUNTS))
        type = vector([_COUNTS[element]], self.pick(["f32", "f16", "bf16"]))
        if self.sometimes("loops"):
            name = self.loop(element, type)
        elif self.sometimes("branches"):
            name = self.fresh()
            for header in f"{name} = scf.if {self.argument('i1')} -> {type}", "else":
                with self.region(header, self.values):
                    self.lines.append(f"scf.yield {self.extension(element, type)} : {type}")
        else:
            name = self.extension(element, type)
        self.results[name] = type
        if self.sometimes("blocks"):
            (value, type), block = self.pick(self.values or [(name, type)]), self.fresh()[1:]
            self.lines += [f"cf.br ^{block}({value} : {type})", f"^{block}(%{block}: {type}):"]
            self.values.append((f"%{block}", type))

    def loop(self, element, type):
        """It carries the scales, so they are a block argument that changes."""
        first, initial = self.value(SCALES), self.argument(type)
        name = self.fresh()
        carried = f"iter_args({name}_r = {initial}, {name}_s = {first}) -> ({type}, {SCALES})"
        with self.region(f"{name}:2 = {self.loop_header(f'{name}_i')} {carried}", self.values):
            result = self.extension(element, type, f"{name}_s")
            self.lines.append(f"scf.yield {result}, {self.value(SCALES)} : {type}, {SCALES}")
        self.values.append((f"{name}#1", SCALES))
        return f"{name}#0"

    def extension(self, element, type, scales=None):
        source = vector([_COUNTS[element]], element)
        operands = f"{self.value(source)} scale({scales or self.value(SCALES)})"
        size, lane, byte = self.pick(_FP8 if element.startswith("f8") else _NARROW)
        choice = f"blockSize({size}) firstScaleLane({lane}) firstScaleByte({byte})"
        types = f"{source}, {SCALES} -> {type}"
        return self.define(f"amdgpu.scaled_ext_packed_matrix {operands} {choice} : {types}")

    def value(self, type):
        known = [name for name, each in self.values if each == type]
        if known and self.chance(0.6):
            return self.pick(known)
        if self.sometimes("constants", 0.2):
            name = self.define(f"arith.constant dense<{self.pick([2.0, 0.5, 4.0])}> : {type}")
        elif self.sometimes("selections"):
            operands = f"{self.argument('i1')}, {self.argument(type)}, {self.argument(type)}"
            name = self.define(f"arith.select {operands} : {type}")
        elif type == SCALES and self.sometimes("bit casts"):
            word = self.argument("vector<1xi32>")
            name = self.define(f"vector.bitcast {word} : vector<1xi32> to {SCALES}")
        else:
            name = self.argument(type)
        self.values.append((name, type))
        return name
