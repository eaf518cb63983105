"""Chains of SME outer products: mostly of one form, with steps that break it in each way."""

from itertools import product

from support.programs.writer import Writer, vector

_SIGNS = list(product(["extsi", "extui"], repeat=2))
# By the tile's element: the narrow element and the two extensions. Those that fuse come first.
_FORMS = {
    "f32": [(narrow, "extf", "extf") for narrow in ("f16", "bf16") * 4 + ("f8E5M2",)],
    "i32": [(narrow, *signs) for narrow in ("i8", "i16") for signs in _SIGNS],
    "i64": [(narrow, *signs) for narrow in ("i16",) * 4 + ("i8", "i32") for signs in _SIGNS],
    "f64": [("f32", "extf", "extf"), ("f16", "extf", "extf")],
    "i16": [("i8", *signs) for signs in _SIGNS],
}


class OuterProducts(Writer):
    def body(self):
        self.wide = self.weighted({"f32": 8, "i32": 12, "i64": 4, "f64": 1, "i16": 1})
        self.lanes = 128 // int(self.wide[1:])
        self.length = f"[{self.lanes}]"
        self.row, self.tile = (vector([self.length] * rank, self.wide) for rank in (1, 2))
        self.form = self.pick(_FORMS[self.wide])
        self.kind, self.is_masked = self.pick(["add", "sub"]), self.chance(0.4)
        self.extended = []  # (name, narrow element, extension)
        self.acc = self.argument(self.tile) if self.chance(0.7) else None
        self.repeat(self.stretch, 3, 0.5)
        self.results[self.acc] = self.tile

    def stretch(self):
        if self.acc and self.sometimes("loops"):
            self.loop()
        elif self.acc and self.sometimes("branches"):
            self.branch()
        else:
            self.products(may_return=True)
        if self.sometimes("blocks"):
            block = f"^b{len(self.lines)}"
            self.lines += [f"cf.br {block}", f"{block}:"]

    def loop(self):
        name = self.fresh()
        carried = f"iter_args({name}_acc = {self.acc}) -> {self.tile}"
        with self.region(f"{name} = {self.loop_header(f'{name}_i')} {carried}", self.extended):
            self.acc = self.pick([f"{name}_acc", self.acc])
            self.products()
            self.lines.append(f"scf.yield {self.acc} : {self.tile}")
        self.acc = name

    def branch(self):
        name, other = self.fresh(), self.pick([self.acc, None]) or self.argument(self.tile)
        with self.region(f"{name} = scf.if {self.argument('i1')} -> {self.tile}", self.extended):
            self.products()
            self.lines.append(f"scf.yield {self.acc} : {self.tile}")
        with self.region("else"):
            self.lines.append(f"scf.yield {other} : {self.tile}")
        self.acc = name

    def products(self, may_return=False):
        for _ in range(self.pick([1, 2, 4, 4, 4, 3, 5])):
            self.part(self.product)
            if may_return and self.sometimes("second uses", 0.2, 0.3):
                self.results[self.acc] = self.tile

    def product(self):
        if self.sometimes("changes", 0.5, 0.2):
            match self.pick(["kind", "masks", "form"]):
                case "kind":
                    self.kind = "add" if self.kind == "sub" else "sub"
                case "masks":
                    self.is_masked = not self.is_masked
                case "form":
                    self.form = self.pick(_FORMS[self.wide])
        narrow, *extensions = self.form
        lhs, rhs = (self.operand(narrow, extension) for extension in extensions)
        clauses = f"kind<{self.kind}>" + (f" acc({self.acc})" if self.acc else "")
        if self.is_masked:
            clauses += f" masks({self.mask([self.length])}, {self.mask([self.length])})"
        types = f"{self.row}, {self.row}"
        self.acc = self.define(f"arm_sme.outerproduct {lhs}, {rhs} {clauses} : {types}")

    def operand(self, narrow, extension):
        known = [name for name, *form in self.extended if form == [narrow, extension]]
        if known and self.sometimes("shared operands"):
            return self.pick(known)
        if self.sometimes("wide operands", 0.1, 0.2):
            return self.argument(self.row)
        if self.sometimes("extractions", 0.4, 0.7):
            name = self.extraction(narrow, extension)
        else:
            name = self.extension([self.length], narrow, extension)
        self.extended.append((name, narrow, extension))
        return name

    def extraction(self, narrow, extension):
        if self.chance(0.4):
            shape, position = [f"[{2 * self.lanes}]"], self.pick([0, self.lanes])
            op = "vector.scalable.extract"
        else:
            outer = self.pick([[3], [2, 3]])
            at = (self.up_to(n - 1) if self.chance(0.4) else self.between(0, n - 1) for n in outer)
            op, shape, position = "vector.extract", [*outer, self.length], ", ".join(map(str, at))
        whole, type = self.extension(shape, narrow, extension), vector(shape, self.wide)
        return self.define(f"{op} {whole}[{position}] : {self.row} from {type}")

    def extension(self, shape, narrow, extension):
        type = vector(shape, narrow)
        if self.sometimes("constants", 0.1, 0.2):
            number = "-3.0" if extension == "extf" else "-3"
            value = self.define(f"arith.constant dense<{number}> : {type}")
        else:
            value = self.argument(type)
        if narrow == "i8" and self.wide != "i16" and self.sometimes("two steps", 0.3, 0.9):
            middle = vector(shape, "i16")
            first = self.pick([extension, extension, "extsi", "extui"])
            value, type = self.define(f"arith.{first} {value} : {type} to {middle}"), middle
        return self.define(f"arith.{extension} {value} : {type} to {vector(shape, self.wide)}")
