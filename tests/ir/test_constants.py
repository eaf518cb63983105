import math
import random
import re
import tracemalloc
from itertools import pairwise

import pytest
from xdsl.dialects import builtin

from tilewright.ir import constants, floats
from tilewright.ir.printing import to_text

from support.ir import assert_round_trips, expect_rejected, read, run_passes, upstream

TYPES = {type.name: type() for type in builtin.AnyFloat.__args__}


def holding(*attributes):
    return f'"test.op"() {{a = [{", ".join(attributes)}]}} : () -> ()'


def held(text):
    return read(text).body.block.first_op.attributes["a"].data


def upstream_bits(literals, type):
    """What mlir-opt makes of each literal, from its hex dump of them all."""
    text = holding(f"dense<[{', '.join(literals)}]> : tensor<{len(literals)}x{type}>")
    [output] = upstream([text], "-mlir-print-elementsattrs-with-hex-if-larger=0")
    data = bytes.fromhex(re.search(r'"0x(\w+)"', output)[1])
    return [
        int.from_bytes(data[i : i + type.size], "little") for i in range(0, len(data), type.size)
    ]


def patterns(type):
    """All bit patterns of a narrow type. For a wide one, random ones and those at the edges."""
    if type.bitwidth <= 16:
        return list(range(2**type.bitwidth))
    generator, top = random.Random(0), 2 ** (type.bitwidth - 1)
    infinity = floats.encode(type, math.inf)
    edges = [0, 1, infinity, infinity + 1, top - 1, floats.encode(type, 1.0) + 1]
    doubles = [floats.encode(type, generator.uniform(-9, 9) ** 9) for _ in range(50)]
    leading = 2**63 if type.bitwidth == 80 else 0  # mlir-opt reads an f80 without it as NaN
    randoms = [generator.getrandbits(type.bitwidth) | leading for _ in range(100)]
    return [*edges, *(top + bits for bits in edges), *doubles, *randoms]


@pytest.mark.parametrize("type", TYPES.values(), ids=TYPES)
def test_mlir_opt_reads_our_literals_as_the_same_bits(type):
    bits = patterns(type)
    assert upstream_bits([floats.literal(type, each) for each in bits], type) == bits


@pytest.mark.parametrize("type", TYPES.values(), ids=TYPES)
def test_every_form_of_constant_keeps_its_bits(type):
    bits = patterns(type)
    assert [constants.bits_in(constants.from_bits(type, [b]))[0] for b in bits] == bits

    some = bits if len(bits) <= 256 else bits[::509] + bits[1::128][-20:]
    listed = ", ".join(map(hex, some))
    forms = {
        f"dense<[{listed}]> : tensor<{len(some)}x{type}>": some,
        f"dense<[{', '.join(map(hex, some[-9:]))}]> : vector<9x{type}>": some[-9:],
        **{f"{each:#x} : {type}": [each] for each in some},
        **{f"dense<{each:#x}> : vector<2x{type}>": [each] * 2 for each in some},
        **({f"array<{type}: {listed}>": some} if type.bitwidth % 8 == 0 else {}),
    }
    reread = held(to_text(read(holding(*forms))))
    assert [constants.bits_in(each) for each in reread] == list(forms.values())


@pytest.mark.parametrize("type", TYPES.values(), ids=TYPES)
def test_decimals_round_as_in_mlir_opt(type):
    decoded = (floats.decode(type, bits) for bits in patterns(type))
    values = sorted({abs(value) for value in decoded if math.isfinite(value)})
    ties = [a / 2 + b / 2 for a, b in pairwise(values)]
    ties = [*ties[:: len(ties) // 300 + 1], ties[-1], min(values[-1] * 1.5 - values[-2] / 2, 1e308)]
    near = [math.nextafter(tie, side) for tie in ties for side in (0, tie, math.inf)]
    literals = [f"{value:.17e}" for value in near] + ["0.0", "0.1", "1.", "1.e-400", "1.0e300"]
    if type != builtin.f8E8M0FNU:
        literals += [f"-{literal}" for literal in literals]
    [ours] = held(holding(f"dense<[{', '.join(literals)}]> : tensor<{len(literals)}x{type}>"))
    assert constants.bits_in(ours) == upstream_bits(literals, type)


def test_integers_of_every_width_round_trip():
    generator, texts = random.Random(0), []
    for width in (1, 2, 4, 7, 8, 24, 33, 63, 64, 65, 128, 200):
        for prefix, low in (("i", -(2 ** (width - 1))), ("si", -(2 ** (width - 1))), ("ui", 0)):
            type, high = f"{prefix}{width}", low + 2**width - 1
            values = [str(generator.randint(low, high)) for _ in range(105)]
            forms = [
                f"{low} : {type}",
                f"{high:#x} : {type}",
                f"dense<{low}> : tensor<3x{type}>",
                f"dense<[[{low}], [{high}]]> : tensor<2x1x{type}>",
                f"dense<[{', '.join(values)}]> : tensor<105x{type}>",
            ]
            if width % 8 == 0 and prefix == "i":
                forms.append(f"array<{type}: {low}, {high}>")
            texts.append(holding(*forms))
    assert_round_trips(*texts)


def test_values_are_what_passes_expect():
    small, wide, half = held(
        holding(
            'dense<"0x0F01"> : vector<2xi4>',
            "dense<[-1, 0x10000000000000000]> : vector<2xi128>",
            "dense<0xFF800000> : vector<2xf32>",
        )
    )
    assert (small.get_values(), wide.get_values()) == ((-1, 1), (-1, 2**64))
    assert half == builtin.DenseIntOrFPElementsAttr.from_list(half.type, [-math.inf])


def test_a_huge_splat_stays_small():
    tracemalloc.start()
    text = to_text(read(holding("dense<1.5> : tensor<100000x100000xf32>")))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "dense<1.500000e+00> : tensor<100000x100000xf32>" in text
    assert peak < 2**24


@pytest.mark.parametrize(
    ("attribute", "message"),
    [
        ("1 : f32", "expected a number with a '.'"),
        ("dense<1> : vector<2xf32>", "expected a number with a '.'"),
        ("-0x1 : f32", "leading minus"),
        ("0x10 : f4E2M1FN", "out of range"),
        ("-1.0 : f8E8M0FNU", "no negative values"),
        ("1.0 : i32", "expected an integer"),
        ("256 : i8", "out of range"),
        ("-1 : ui8", "out of range"),
        ("9223372036854775808 : index", "out of range"),
        ("1 : vector<2xi8>", "a number cannot have the type"),
        ("dense<true> : vector<2xi8>", "expected an integer"),
        ("dense<[1, 2]> : vector<3xi8>", "have the shape [2]"),
        ("dense<[[1], [2, 3]]> : vector<2x2xi8>", "differ in shape"),
        ("dense<> : vector<2xi8>", "expected elements"),
        ("dense<1> : tensor<?xi8>", "static shape"),
        ("dense<(1, 2)> : tensor<2xi8>", "written as pairs"),
        ('dense<"0x010203"> : vector<2xi8>', "wrong size"),
        ('dense<"01"> : vector<2xi8>', "hex digits"),
        ("array<i4: 1>", "multiple of 8"),
    ],
)
def test_bad_constants(attribute, message):
    expect_rejected(holding(attribute), message)


def test_a_splat_that_stores_one_element_can_be_folded():
    type = f"vector<4x{constants.MAX_EXPANDED}xf32>"
    text = f"""func.func @f() -> f32 {{
      %c = arith.constant dense<1.5> : {type}
      %one = vector.extract %c[3, 4] : f32 from {type}
      return %one : f32
    }}"""
    assert "arith.constant 1.500000e+00 : f32" in run_passes(text, "canonicalize")
