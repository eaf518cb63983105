import random
from math import prod

import numpy as np
import pytest

from support.folding import assert_folds_as_upstream, assert_stays, op_names, returning
from support.ir import run_passes
from support.running import printed_by_runner

ROW, TILE = "vector<4xf32>", "vector<2x4xf32>"
ARGUMENTS = f"%x: f32, %row: {ROW}, %tile: {TILE}, %i: index"


def test_simple_folds_match_upstream():
    slice = "{offsets = [0], sizes = [4], strides = [1]}"
    bodies = [
        (ROW, f"%r = vector.shape_cast %row : {ROW} to {ROW}"),
        (ROW, f"%r = vector.broadcast %row : {ROW} to {ROW}"),
        (ROW, f"%r = vector.bitcast %row : {ROW} to {ROW}"),
        (ROW, f"%r = vector.extract_strided_slice %row {slice} : {ROW} to {ROW}"),
        (ROW, f"%r = vector.extract %row[] : {ROW} from {ROW}"),
        (TILE, f"%r = vector.transpose %tile, [0, 1] : {TILE} to {TILE}"),
        (TILE, f"""%a = vector.shape_cast %tile : {TILE} to vector<8xf32>
                   %r = vector.shape_cast %a : vector<8xf32> to {TILE}"""),
        (TILE, f"""%a = vector.broadcast %x : f32 to {ROW}
                   %r = vector.broadcast %a : {ROW} to {TILE}"""),
        ("vector<[4]xf32>", """%c = arith.constant -0.0 : f32
                               %r = vector.broadcast %c : f32 to vector<[4]xf32>"""),
        ("f32", f"""%a = vector.insert %x, %row[2] : f32 into {ROW}
                    %r = vector.extract %a[2] : f32 from {ROW}"""),
        ("f32", """%a = vector.broadcast %x : f32 to vector<[4]xf32>
                   %r = vector.extract %a[2] : f32 from vector<[4]xf32>"""),
        ("f32", f"""%c = arith.constant 1 : index
                    %r = vector.extract %tile[%c, %i] : f32 from {TILE}"""),
        (ROW, f"""%c = arith.constant dense<[[1., 2., 3., 4.], [5., 6., 7., 8.]]> : {TILE}
                  %r = vector.extract %c[1] : {ROW} from {TILE}"""),
        (TILE, f"""%c = arith.constant dense<0x7F800001> : {TILE}
                   %d = arith.constant dense<2.0> : {ROW}
                   %e = arith.constant -0.0 : f32
                   %a = vector.insert %d, %c[1] : {ROW} into {TILE}
                   %r = vector.insert %e, %a[0, 3] : f32 into {TILE}"""),
        ("vector<2x2xi4>", """%c = arith.constant dense<[1, -2, 3, -4]> : vector<4xi4>
                              %d = arith.constant -8 : i4
                              %a = vector.insert %d, %c[2] : i4 into vector<4xi4>
                              %r = vector.shape_cast %a : vector<4xi4> to vector<2x2xi4>"""),
        ("f32", f"""%a = vector.transpose %tile, [1, 0] : {TILE} to vector<4x2xf32>
                    %b = vector.extract %a[3] : vector<2xf32> from vector<4x2xf32>
                    %r = vector.extract %b[0] : f32 from vector<2xf32>"""),
    ]  # fmt: skip
    assert_folds_as_upstream(*(returning(type, body, ARGUMENTS) for type, body in bodies))


@pytest.mark.parametrize(
    ("type", "body"),
    [
        ("f32", f"""%a = vector.insert %x, %row[%i] : f32 into {ROW}
                    %r = vector.extract %a[0] : f32 from {ROW}"""),
        ("f32", f"%c = arith.constant 4 : index  %r = vector.extract %row[%c] : f32 from {ROW}"),
        ("f32", f"""%c = arith.constant dense<1.0> : {ROW}
                    %r = vector.extract %c[-1] : f32 from {ROW}"""),
        ("f32", f"""%c = arith.constant dense<0x7F800001> : {ROW}
                    %r = vector.extract %c[0] : f32 from {ROW}"""),
        ("ui8", """%c = arith.constant dense<200> : vector<2xui8>
                   %r = vector.extract %c[0] : ui8 from vector<2xui8>"""),
        (ROW, f"""%a = vector.insert %x, %tile[1, 1] : f32 into {TILE}
                  %r = vector.extract %a[1] : {ROW} from {TILE}"""),
    ],
)  # fmt: skip
def test_an_extract_stays_if_its_value_is_unknown_or_cannot_be_written(type, body):
    assert_stays(returning(type, body, ARGUMENTS), "vector.extract")


def type_of(shape):
    return f"vector<{'x'.join(map(str, shape))}xi32>" if shape else "i32"


def random_move(rng, shape):
    """The text of an op that rearranges `%in`, and the shape of its result."""
    position = [rng.randrange(size) for size in shape[: rng.randint(1, len(shape))]]
    rest, type = shape[len(position) :], type_of(shape)
    match rng.choice(["insert", "extract", "transpose", "shape_cast", "broadcast", "slice"]):
        case "extract" if rest:
            return f"%out = vector.extract %in{position} : {type_of(rest)} from {type}", rest
        case "transpose":
            order = rng.sample(range(len(shape)), len(shape))
            new, op = [shape[axis] for axis in order], f"transpose %in, {order}"
        case "shape_cast":
            rows = rng.choice([n for n in (1, 2, 3) if prod(shape) % n == 0])
            new, op = [rows, prod(shape) // rows], "shape_cast %in"
        case "broadcast" if len(shape) < 3:
            new, op = [2, *(3 if size == 1 else size for size in shape)], "broadcast %in"
        case "slice":
            sizes = [rng.randint(1, size - at) for size, at in zip(shape, position, strict=False)]
            bounds = f"offsets = {position}, sizes = {sizes}, strides = {[1] * len(sizes)}"
            new, op = sizes + rest, f"extract_strided_slice %in {{{bounds}}}"
        case _:
            values = (np.arange(prod(rest)) + rng.randrange(100, 900)).reshape(rest).tolist()
            value = f"dense<{values}>" if rest else values
            text = f"""%out.c = arith.constant {value} : {type_of(rest)}
                       %out = vector.insert %out.c, %in{position} : {type_of(rest)} into {type}"""
            return text, shape
    return f"%out = vector.{op} : {type} to {type_of(new)}", new


def test_extracts_from_random_chains_print_the_same():
    rng, start, lines = random.Random(1), [2, 3, 4], []
    for chain in range(40):
        name, shape = "%start", start
        for step in range(rng.randint(1, 4)):
            text, shape = random_move(rng, shape)
            lines.append(text.replace("%in", name).replace("%out", f"%v{chain}.{step}"))
            name = f"%v{chain}.{step}"
        for n, depth in enumerate([len(shape)] * 3 + [max(1, len(shape) - 1)]):
            position, part = [rng.randrange(size) for size in shape[:depth]], type_of(shape[depth:])
            lines.append(
                f"{name}.{n} = vector.extract {name}{position} : {part} from {type_of(shape)}"
            )
            lines.append(f"vector.print {name}.{n} : {part}")
    type, body = type_of(start), "\n".join(lines)
    before = f"""
    func.func @f(%start: {type}) {{ {body}  return }}
    func.func @main() {{
      %c = arith.constant dense<{np.arange(24).reshape(start).tolist()}> : {type}
      call @f(%c) : ({type}) -> ()
      return
    }}"""
    after = run_passes(before, "canonicalize")
    assert len(op_names(after)) < len(op_names(before))
    assert printed_by_runner(after) == printed_by_runner(before)
