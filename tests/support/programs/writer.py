"""What the generators share: choices that shrink well, and the text of one function."""

from contextlib import contextmanager

from hypothesis import strategies as st


def joined(items):
    return ", ".join(map(str, items))


def vector(shape, element):
    return f"vector<{'x'.join([*map(str, shape), element])}>"


class Writer:
    """Writes `@f` in `body`. Every choice shrinks towards its first option, or towards "no".

    Arguments and constants are declared at their first use, so a shrunk program has no idle ones.
    """

    @classmethod
    def programs(cls, without=()):
        """The strategy. `without` names features to leave out."""
        return st.composite(lambda draw: cls(draw, without).text())()

    def __init__(self, draw, without):
        self.draw, self.features = draw, dict.fromkeys(without, False)
        self.arguments, self.prologue, self.lines, self.results = {}, {}, [], {}
        self.declarations = ""

    def body(self):
        raise NotImplementedError

    def text(self):
        self.body()
        arguments = joined(f"{name}: {type}" for name, type in self.arguments.items())
        types = joined(self.results.values())
        lines = [
            f"func.func @f({arguments}) -> ({types}) {{",
            *(f"{name} = {op}" for name, op in self.prologue.items()),
            *self.lines,
            f"return {joined(self.results)} : {types}" if types else "return",
        ]
        return self.declarations + "\n  ".join(lines) + "\n}\n"

    def between(self, least, most):
        return self.draw(st.integers(least, most))

    def pick(self, options):
        return options[self.between(0, len(options) - 1)]

    def weighted(self, weights):
        return self.pick([option for option, weight in weights.items() for _ in range(weight)])

    def shuffled(self, items):
        return self.draw(st.permutations(items))

    def chance(self, probability):
        return self.between(0, 19) >= 20 * (1 - probability) - 0.5

    def sometimes(self, feature, fraction=0.3, probability=0.4):
        """A feature is allowed in a fraction of the programs, and comes up often in those.

        Were each one equally rare everywhere, most programs would hold some cause for refusal.
        """
        if feature not in self.features:
            self.features[feature] = self.chance(fraction)
        return self.features[feature] and self.chance(probability)

    def part(self, write, *arguments):
        """Groups the choices that `write` makes, so that shrinking can drop them together."""
        return self.draw(st.composite(lambda draw: (draw(st.none()), write(*arguments))[1])())

    def repeat(self, write, most, probability=0.7):
        """At least once."""

        def again():
            write()
            return self.chance(probability)

        for _ in range(most):
            if not self.part(again):
                break

    def argument(self, type, name=None):
        name = name or f"%a{len(self.arguments)}"
        self.arguments[name] = type
        return name

    def at_top(self, name, op):
        self.prologue[name] = op
        return name

    def index(self, number):
        return self.at_top(f"%c{number}", f"arith.constant {number} : index")

    def up_to(self, most):
        """An index from 0 to `most`, which the checker chooses."""
        source = self.argument("index", self.pick(["%i", "%j"]))
        op = f"arith.remui {source}, {self.index(most + 1)} : index"
        return self.at_top(f"{source}_{most}", op)

    def fresh(self):
        return f"%v{len(self.lines)}"

    def define(self, op):
        name = self.fresh()
        self.lines.append(f"{name} = {op}")
        return name

    @contextmanager
    def region(self, header, *scopes):
        """What is added to the lists in `scopes` is forgotten at the region's end."""
        lengths = [len(scope) for scope in scopes]
        self.lines.append(f"{header} {{")
        start = len(self.lines)
        yield
        self.lines[start:] = [*(f"  {line}" for line in self.lines[start:]), "}"]
        for scope, length in zip(scopes, lengths, strict=True):
            del scope[length:]

    def loop_header(self, counter):
        """Of a loop that runs up to three times."""
        end = self.up_to(3) if self.chance(0.4) else self.index(self.pick([2, 1, 3, 0]))
        return f"scf.for {counter} = {self.index(0)} to {end} step {self.index(1)}"

    def mask(self, shape):
        type = vector(shape, "i1")
        sizes = [int(str(size).strip("[]")) for size in shape]
        match self.pick(["argument", "argument", "prefix", "full"]):
            case "argument":
                return self.argument(type)
            case "prefix":
                ends = joined(self.up_to(size + 1) for size in sizes)
                return self.define(f"vector.create_mask {ends} : {type}")
        return self.define(f"vector.constant_mask {sizes} : {type}")
