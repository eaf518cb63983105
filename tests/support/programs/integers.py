"""Integer arithmetic, vectors, tensors and memory under branches and loops."""

from support.programs.writer import Writer

_BINARY = (
    *("addi", "subi", "muli", "andi", "ori", "xori", "maxsi", "minsi", "maxui", "minui"),
    *("shli", "shrui", "shrsi", "divsi", "divui", "remsi", "remui"),
    *("floordivsi", "ceildivsi", "ceildivui"),
)
_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "ult", "uge")
_MAPS = ("d0 + d1", "d0 * 2 - d1", "d0 mod 3 + d1", "d0 floordiv 2", "(d0 + d1) ceildiv 3")


class Integers(Writer):
    def body(self):
        self.type = self.pick(["i8", "i4", "i8", "i16"])
        self.row = f"vector<4x{self.type}>"
        self.memref, self.tensor = (
            f"{name}<{self.pick(['?', '8'])}x{self.type}>" for name in ("memref", "tensor")
        )
        self.numbers, self.rows, self.indices, self.tensors = [], [], [], []
        self.depth = 0
        self.repeat(self.statement, 7, 0.85)
        self.results = (
            {self.number(): self.type} if not self.numbers else {self.numbers[-1]: self.type}
        )
        for made, type in (self.rows, self.row), (self.tensors, self.tensor):
            self.results |= dict.fromkeys(made[-1:], type)

    def statement(self):
        nested = {self.branch: 2, self.loop: 2, self.while_: 1} if self.depth < 2 else {}
        plain = {self.arithmetic: 5, self.choice: 2, self.cast: 1, self.access: 4}
        self.weighted(plain | {self.on_rows: 3, self.on_tensors: 3, self.on_indices: 1} | nested)()

    def number(self):
        if self.numbers and self.chance(0.6):
            return self.pick(self.numbers[::-1])
        if self.chance(0.35):
            value = self.pick([1, 2, 3, 0, -1, 4, 7, -8])
            return self.at_top(f"%k{value + 8}", f"arith.constant {value} : {self.type}")
        return self.argument(self.type, self.pick(["%x", "%y"]))

    def position(self):
        if self.indices and self.chance(0.6):
            return self.pick(self.indices[::-1])
        return self.up_to(3) if self.chance(0.5) else self.index(self.between(0, 3))

    def vector(self):
        return self.pick(self.rows[::-1]) if self.rows else self.argument(self.row, "%row")

    def whole(self):
        return self.tensors[-1] if self.tensors else self.argument(self.tensor, "%t")

    def memory(self):
        return self.argument(self.memref, "%m")

    def condition(self):
        operands = f"{self.number()}, {self.number()} : {self.type}"
        return self.define(f"arith.cmpi {self.pick(_PREDICATES)}, {operands}")

    def arithmetic(self):
        name = self.pick(_BINARY)
        may_wrap = name in ("addi", "subi", "muli", "shli") and self.chance(0.3)
        flags = f"overflow<{self.pick(['nsw', 'nuw'])}> " if may_wrap else ""
        op = f"arith.{name} {self.number()}, {self.number()} {flags}: {self.type}"
        self.numbers.append(self.define(op))

    def choice(self):
        op = f"arith.select {self.condition()}, {self.number()}, {self.number()} : {self.type}"
        self.numbers.append(self.define(op))

    def cast(self):
        narrow = self.pick(["i3", "i1"])
        low = self.define(f"arith.trunci {self.number()} : {self.type} to {narrow}")
        name = self.pick(["extsi", "extui"])
        self.numbers.append(self.define(f"arith.{name} {low} : {narrow} to {self.type}"))

    def on_indices(self):
        map = f"affine_map<(d0, d1) -> ({self.pick(_MAPS)})>"
        self.indices.append(
            self.define(f"affine.apply {map}({self.position()}, {self.position()})")
        )

    def access(self):
        place, types = f"{self.memory()}[{self.position()}]", f"{self.memref}, {self.row}"
        match self.pick(["load", "store", "read", "write"]):
            case "load":
                self.numbers.append(self.define(f"memref.load {place} : {self.memref}"))
            case "store":
                self.lines.append(f"memref.store {self.number()}, {place} : {self.memref}")
            case "read":
                mask = f", {self.mask([4])}" * self.chance(0.5)
                op = f"vector.transfer_read {place}, {self.number()}{mask} : {types}"
                self.rows.append(self.define(op))
            case "write":
                mask = f", {self.mask([4])}" * self.chance(0.5)
                op = f"vector.transfer_write {self.vector()}, {place}{mask}"
                self.lines.append(f"{op} : {self.row}, {self.memref}")

    def on_rows(self):
        row, type, at = self.vector(), self.row, self.position()
        match self.pick(["insert", "extract", "shuffle", "reduce", "add"]):
            case "insert":
                op = f"vector.insert {self.number()}, {row}[{at}] : {self.type} into {type}"
                self.rows.append(self.define(op))
            case "extract":
                op = f"vector.extract {row}[{at}] : {self.type} from {type}"
                self.numbers.append(self.define(op))
            case "shuffle":
                picks = [self.between(-1, 7) for _ in range(4)]
                op = f"vector.shuffle {row}, {self.vector()} {picks} : {type}, {type}"
                self.rows.append(self.define(op))
            case "reduce":
                how = self.pick(["add", "xor", "maxsi", "minui"])
                op = f"vector.reduction <{how}>, {row} : {type} into {self.type}"
                self.numbers.append(self.define(op))
            case "add":
                self.rows.append(self.define(f"arith.addi {row}, {self.vector()} : {type}"))

    def on_tensors(self):
        whole, type = self.whole(), self.tensor
        place = f"{whole}[{self.position()}]"
        match self.pick(["insert", "extract", "move", "read", "write"]):
            case "insert":
                op = f"tensor.insert {self.number()} into {place} : {type}"
                self.tensors.append(self.define(op))
            case "extract":
                self.numbers.append(self.define(f"tensor.extract {place} : {type}"))
            case "move":
                size = self.pick(["2", self.up_to(3)])
                part = f"tensor<{'2' if size == '2' else '?'}x{self.type}>"
                box = f"[{size}] [{self.between(1, 2)}]"
                taken = self.define(f"tensor.extract_slice {place} {box} : {type} to {part}")
                target = f"{whole}[{self.position()}] [{size}] [{self.between(1, 2)}]"
                op = f"tensor.insert_slice {taken} into {target} : {part} into {type}"
                self.tensors.append(self.define(op))
            case "read":
                op = f"vector.transfer_read {place}, {self.number()} : {type}, {self.row}"
                self.rows.append(self.define(op))
            case "write":
                op = f"vector.transfer_write {self.vector()}, {place} : {self.row}, {type}"
                self.tensors.append(self.define(op))

    def block(self, header, ending="scf.yield", numbers=(), indices=()):
        self.depth += 1
        with self.region(header, self.numbers, self.rows, self.indices, self.tensors):
            self.numbers += numbers
            self.indices += indices
            self.repeat(self.statement, 3, 0.5)
            self.lines.append(f"{ending} {self.number()} : {self.type}")
        self.depth -= 1

    def branch(self):
        condition, name = self.condition(), self.fresh()
        self.block(f"{name} = scf.if {condition} -> {self.type}")
        self.block("else")
        self.numbers.append(name)

    def loop(self):
        name, start = self.fresh(), self.number()
        header = self.loop_header(f"{name}_i")
        if self.chance(0.3):
            end = self.argument("index", "%n")
            header = (
                f"scf.for {name}_i = {self.index(0)} to {end} step {self.index(self.between(1, 2))}"
            )
        carried = f"iter_args({name}_x = {start}) -> {self.type}"
        self.block(f"{name} = {header} {carried}", numbers=[f"{name}_x"], indices=[f"{name}_i"])
        self.numbers.append(name)

    def while_(self):
        """It halves a number until that is 0."""
        name, type = self.fresh(), self.type
        zero, one = (self.at_top(f"%k{n + 8}", f"arith.constant {n} : {type}") for n in (0, 1))
        starts = f"({name}_n = {self.number()}, {name}_x = {self.number()})"
        self.lines += [
            f"{name}:2 = scf.while {starts} : ({type}, {type}) -> ({type}, {type}) {{",
            f"{name}_c = arith.cmpi ne, {name}_n, {zero} : {type}",
            f"scf.condition({name}_c) {name}_n, {name}_x : {type}, {type}",
            f"}} do {{ ^body({name}_m: {type}, {name}_y: {type}):",
            f"{name}_h = arith.shrui {name}_m, {one} : {type}",
            f"{name}_z = arith.addi {name}_y, {name}_m : {type}",
            f"scf.yield {name}_h, {name}_z : {type}, {type} }}",
        ]
        self.numbers.append(f"{name}#1")
