"""From what the user typed to an instruction, and to some of its elements."""

import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from itertools import product

from tilewright.cli.layout.places import (
    DRAWN,
    IN_SHARED_MEMORY,
    Matrix,
    Place,
    in_shared_memory,
    matrices_of,
    type_name,
)
from tilewright.errors import Error
from tilewright.isa.catalog import CPU, INSTRUCTIONS
from tilewright.isa.instruction import Instruction, Location

_SUGGESTIONS = 4
_AMD_TYPE_NAMES = {"fp8": "e4m3", "bf8": "e5m2", "fp6": "e2m3", "bf6": "e3m2", "fp4": "e2m1"}
# For a CPU's instructions, by where C lives.
_IN_WORDS: dict[object, str] = {
    Location.TILE: "32-bit word i of its first vector is row i of A, word j of its second is "
    "column j of B, and their product is added to tile[i, j]",
    Location.VECTOR: "each element of its result sums the products of the elements that lie in "
    "the same bits of its two vectors. With M = N = 2, these hold A's rows and B's columns",
}
_ELEMENT = re.compile(r"\s*(\w+)\s*(?:\[\s*(\d{1,9})\s*(?:,|\]\[)\s*(\d{1,9})\s*\])?\s*")


def listing() -> list[tuple[str, ...]]:
    rows = ((each.name, " ".join(each.chips), each.evidence.value) for each in INSTRUCTIONS)
    return [("instruction", "chips", "evidence"), *dict.fromkeys(rows)]


def instruction(name: str, types: str | None) -> Instruction:
    """Of the records that share a name, the first, unless `types` picks another."""
    records = [each for each in DRAWN if each.name.lower() == name.lower()]
    if on_cpu := next((each for each in CPU if each.name == name.lower()), None):
        raise Error(f"{on_cpu.name} has no lanes to show: {_IN_WORDS[on_cpu.c.place]}")
    if not records:
        raise Error(f"unknown instruction {name!r}: {_advice(name.lower())}")
    if types is None:
        return records[0]
    by_types = {(type_name(each, "a"), type_name(each, "b")): each for each in records}
    first, comma, second = types.partition(",")
    wanted = _type_name(first), _type_name(second if comma else first)
    if wanted not in by_types:
        raise Error(f"{records[0].name} does not take the types {types!r}: {_pairs(by_types)}")
    return by_types[wanted]


def _pairs(pairs: Collection[tuple[str, str]]) -> str:
    names = dict.fromkeys(a for a, _ in pairs)
    if len(pairs) > 1 and set(pairs) == set(product(names, names)):
        return f"choose one or two of {', '.join(names)}"
    return f"choose from {' '.join(map(','.join, pairs))}"


def _type_name(text: str) -> str:
    """Also from the name of a format, or AMD's or MLIR's name for its elements."""
    name = text.strip().lower().removeprefix("mx").rpartition("_")[2]
    name = re.sub(r"(?:f[468])?(e\dm\d)(?:fn$)?", r"\1", name)
    return _AMD_TYPE_NAMES.get(name, name)


def _advice(name: str) -> str:
    names = list(dict.fromkeys(each.name for each in INSTRUCTIONS))
    near = [each for each in names if name and name in each.lower()]
    near = near[:_SUGGESTIONS] or get_close_matches(name[:100], names, _SUGGESTIONS, cutoff=0.5)
    return f"did you mean {', '.join(near)}?" if near else "`tilewright layout` lists them"


def matrices(record: Instruction, element: str | None) -> Sequence[Matrix]:
    every = list(matrices_of(record))
    if element is None:
        return every
    by_name = {matrix.name: matrix for matrix in every}
    by_name["C"], name = by_name["D"], _parsed(element)[1]
    if name.upper() in in_shared_memory(record):
        raise Error(f"{name.upper()} has no lanes to show: {IN_SHARED_MEMORY}")
    for each, matrix in by_name.items():
        if each.lower() == name.lower().replace("_", ""):
            return [matrix]
    raise Error(f"unknown matrix {name!r}: choose from {', '.join(sorted(by_name))}")


def _parsed(element: str) -> re.Match[str]:
    if not (match := _ELEMENT.fullmatch(element)):
        raise Error(f"an element is written A[3,40], and a whole matrix A, not {element!r}")
    return match


def places(
    record: Instruction, matrices: Sequence[Matrix], element: str | None, lane: int | None
) -> list[Place]:
    """Those that the questions ask about."""
    found = [place for matrix in matrices for place in matrix.places]
    if element is not None and (match := _parsed(element))[2] is not None:
        if lane is not None:
            raise Error("ask for one element or for one lane, not both")
        found = [
            each for each in found if (each.row, each.column) == (int(match[2]), int(match[3]))
        ]
        if not found:
            rows, columns = matrices[0].shape
            raise Error(f"there is no {match[0].strip()}: {matrices[0].name} is {rows}×{columns}")
    if lane is not None and not 0 <= lane < record.lanes:
        raise Error(f"there is no lane {lane}: the lanes are 0 to {record.lanes - 1}")
    return [each for each in found if lane in (None, each.lane)]
