"""Terms as SMT-LIB text: as integers, which suit addresses, or as bit-vectors, which suit bits."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable

from tilewright.checker.proof.terms.core import Number, Term, bounds, cases, is_condition
from tilewright.checker.proof.terms.integers import range_of, width_of

BITWISE = {"bitwise_and": "bvand", "bitwise_or": "bvor", "bitwise_xor": "bvxor"}
SHIFTS = ("shift_left", "shift_right")
_LOGIC = ("and", "less", "equal")
_ARGUMENT_BITS = 65  # for any signed or unsigned element


def parts_of(roots: Iterable[Number]) -> list[Term]:
    """All the terms in them, each after its own parts."""
    found, pending = set(), list(roots)
    while pending:
        if isinstance(each := pending.pop(), Term) and each not in found:
            found.add(each)
            pending += each.args
    return sorted(found, key=lambda term: term.serial)


class Encoding(ABC):
    """Term number 7 is called t7. If it is unknown, its arguments are t7_0, t7_1 and so on."""

    def __init__(self, conditions: Iterable[Number]) -> None:
        self._lines: list[str] = []
        self._functions: dict[Hashable, str] = {}
        self.terms = parts_of(conditions := list(conditions))
        for term in self.terms:
            if term.op in _LOGIC:
                self._define(f"t{term.serial}", "Bool", self._logic(term))
            else:
                self._number(term)
        self._lines += [f"(assert {self.condition(each)})" for each in conditions]
        self.text = "\n".join(self._lines)

    @abstractmethod
    def _number(self, term: Term) -> None: ...

    @abstractmethod
    def _relation(self, op: str, a: Number, b: Number) -> str: ...

    def _define(self, name: str, sort: str, text: str) -> str:
        self._lines.append(f"(define-fun {name} () {sort} {text})")
        return name

    def _logic(self, term: Term) -> str:
        if term.op == "and":
            return f"(and {' '.join(map(self.condition, term.args))})"
        return self._relation(term.op, *term.args)

    def condition(self, x: Number) -> str:
        if isinstance(x, int):
            return "true" if x else "false"
        if x.op in _LOGIC:
            return f"t{x.serial}"
        if (found := cases(x)) and found[1:] == (0, 1):
            return f"(not {self.condition(found[0])})"
        return self._relation("equal", x, 1)

    def _unknown(self, term: Term, sort: str, args: list[str], argument_sort: str) -> None:
        name = f"t{term.serial}"
        self._lines.append(f"(declare-const {name} {sort})")
        for end in (
            self._relation("less", term, term.low),
            self._relation("less", term.high, term),
        ):
            self._lines.append(f"(assert (not {end}))")
        if not args:
            return
        if (key := (term.op, term.data, len(args))) not in self._functions:
            self._functions[key] = f"f{len(self._functions)}"
            sorts = " ".join([argument_sort] * len(args))
            self._lines.append(f"(declare-fun {self._functions[key]} ({sorts}) {sort})")
        self._lines.append(f"(assert (= {name} ({self._functions[key]} {' '.join(args)})))")
        for number, arg in enumerate(args):  # a counterexample needs the addresses that it reads
            self._lines.append(f"(declare-const {name}_{number} {argument_sort})")
            self._lines.append(f"(assert (= {name}_{number} {arg}))")


class Integers(Encoding):
    """Bitwise ops and shifts are unknown functions here, so a solution may be spurious."""

    def _value(self, x: Number) -> str:
        if isinstance(x, int):
            return str(x) if x >= 0 else f"(- {-x})"
        return f"(ite t{x.serial} 1 0)" if x.op in _LOGIC else f"t{x.serial}"

    def _relation(self, op: str, a: Number, b: Number) -> str:
        return f"({'<' if op == 'less' else '='} {self._value(a)} {self._value(b)})"

    def _number(self, term: Term) -> None:
        args = list(map(self._value, term.args))
        if term.op in ("unknown", *BITWISE, *SHIFTS):
            self._unknown(term, "Int", args, "Int")
        else:
            self._define(f"t{term.serial}", "Int", self._computed(term, *args))

    def _computed(self, term: Term, a: str, b: str = "", c: str = "", *rest: str) -> str:
        match term.op:
            case "sum":
                return f"(+ {' '.join(self._monomial(*part) for part in term.data)})"
            case "product":
                return f"(* {a} {b})"
            case "choice":
                return f"(ite {self.condition(term.args[0])} {b} {c})"
            case "wrap":
                low, high = map(self._value, range_of(*term.data))
                wrapped = f"(+ (mod (- {a} {low}) {1 << term.data[0]}) {low})"
                return f"(ite (<= {low} {a} {high}) {a} {wrapped})"
            case "floor" if bounds(term.args[1])[0] > 0:
                return f"(div {a} {b})"
            case "floor":
                return f"(ite (> {b} 0) (div {a} {b}) (ite (< {b} 0) (div (- {a}) (- {b})) 0))"
        assert term.op == "quotient"
        return f"(ite (= {b} 0) 0 (ite (>= {a} 0) (div {a} {b}) (- (div (- {a}) {b}))))"

    def _monomial(self, monomial: tuple[Term, ...], factor: int) -> str:
        """Conditions choose, and so keep it linear."""
        factors = [self._value(factor), *(self._value(x) for x in monomial if not is_condition(x))]
        text = f"(* {' '.join(factors)})" if len(factors) > 1 else factors[0]
        for each in filter(is_condition, monomial):
            text = f"(ite {self.condition(each)} {text} 0)"
        return text


class BitVectors(Encoding):
    """Each term has as many bits as its bounds need, with a sign."""

    def _bits(self, x: Number, width: int) -> str:
        """Its lowest."""
        if isinstance(x, int):
            return f"(_ bv{x % (1 << width)} {width})"
        if x.op in _LOGIC:
            return f"(ite t{x.serial} (_ bv1 {width}) (_ bv0 {width}))"
        own = self._width(x)
        if width < own and x.op in ("sum", "product", "shift_left"):  # the high bits are costly
            return self._computed(x, width)
        return _resized(f"t{x.serial}", own, width)

    def _width(self, term: Term) -> int:
        """An unknown function has one type, whatever more is known of a result."""
        return max(map(width_of, term.data[1:])) if term.op == "unknown" else width_of(term)

    def _relation(self, op: str, a: Number, b: Number) -> str:
        width = max(self._width(x) if isinstance(x, Term) else width_of(x) for x in (a, b))
        return f"({'bvslt' if op == 'less' else '='} {self._bits(a, width)} {self._bits(b, width)})"

    def _number(self, term: Term) -> None:
        sort = f"(_ BitVec {self._width(term)})"
        if term.op == "unknown":
            args = [self._bits(each, _ARGUMENT_BITS) for each in term.args]
            self._unknown(term, sort, args, f"(_ BitVec {_ARGUMENT_BITS})")
        else:
            self._define(f"t{term.serial}", sort, self._computed(term, self._width(term)))

    def _computed(self, term: Term, width: int) -> str:
        def factor(x: Number) -> str:
            is_named = isinstance(x, Term) and x.op not in _LOGIC
            if isinstance(x, Term) and is_named:
                return _resized(f"t{x.serial}", self._width(x), width)
            return self._bits(x, width)

        match term.op, term.args:
            case "sum", _:
                parts = [_call("bvmul", map(factor, (k, *each))) for each, k in term.data if k]
                return _call("bvadd", parts)
            case "product", args:
                return _call("bvmul", map(factor, args))
            case "choice", (condition, a, b):
                return f"(ite {self.condition(condition)} {factor(a)} {factor(b)})"
            case "wrap", (x,):
                bits, signed = term.data
                return _resized(self._bits(x, bits), bits, width, signed)
            case op, args if op in BITWISE:
                return _call(BITWISE[op], map(factor, args))
            case "shift_left", (x, amount):
                whole = max(width, width_of(amount))
                shifted = _call("bvshl", (self._bits(x, whole), self._bits(amount, whole)))
                return _resized(shifted, whole, width)
        return self._divided(term, width)

    def _divided(self, term: Term, width: int) -> str:
        dividend, divisor = term.args
        is_positive = bounds(dividend)[0] >= 0 and bounds(divisor)[0] >= 0
        whole = max(map(width_of, term.args)) + (bounds(divisor)[0] < 0)  # -128 / -1 needs one more
        a, b, zero = (self._bits(x, whole) for x in (*term.args, 0))
        if term.op == "shift_right":
            text = f"(bvashr {a} {b})"
        elif term.op == "floor" and isinstance(divisor, int) and divisor.bit_count() == 1:
            text = f"(bvashr {a} {self._bits(divisor.bit_length() - 1, whole)})"
        else:
            text = f"({'bvudiv' if is_positive else 'bvsdiv'} {a} {b})"
            if term.op == "floor" and not is_positive:
                is_rounded_up = f"(distinct (bvsrem {a} {b}) (bvsmod {a} {b}))"
                text = f"(ite {is_rounded_up} (bvsub {text} {self._bits(1, whole)}) {text})"
            text = f"(ite (= {b} {zero}) {zero} {text})"
        return _resized(text, whole, width)


def _call(function: str, operands: Iterable[str]) -> str:
    first, *rest = operands
    return f"({function} {first} {' '.join(rest)})" if rest else first


def _resized(text: str, old: int, new: int, signed: bool = True) -> str:
    if new > old:
        return f"((_ {'sign' if signed else 'zero'}_extend {new - old}) {text})"
    return text if new == old else f"((_ extract {new - 1} 0) {text})"
