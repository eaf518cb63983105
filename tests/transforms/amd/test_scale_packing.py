from itertools import product

import numpy as np
import pytest

from tilewright.ir.printing import to_text
from tilewright.transforms.amd.scale_packing import PackScales
from tilewright.transforms.rewrite import apply_rewrites, ignore_remark

from support.checking import expect
from support.growth import calls_made
from support.ir import file_check, read, run_passes, upstream
from support.oracles import ROOT
from support.programs import SUBJECTS, Scales, sample

E8M0 = "f8E8M0FNU"


def vector(shape):
    return f"vector<{'x'.join([*map(str, shape), E8M0])}>"


REGISTER = vector([4])


def function(body, shape=(8,)):
    arguments = (
        f"%src: {vector(shape)}, %base: {REGISTER}, %one: {E8M0}, %i: index,"
        " %x: vector<32xf4E2M1FN>, %acc: vector<4xf32>"
    )
    return f"func.func @f({arguments}) {{\n{body}\nreturn\n}}"


def extract(name, position, shape=(8,), source="%src"):
    return f"{name} = vector.extract {source}[{position}] : {E8M0} from {vector(shape)}\n"


def insert(name, scalar, position, into="%base", type=REGISTER):
    return f"{name} = vector.insert {scalar}, {into}[{position}] : {E8M0} into {type}\n"


def mfma(a="%a[0]", b="%base[0]", name="%r", type=REGISTER):
    return (
        f"{name} = amdgpu.scaled_mfma 16x16x128 ({a} * %x) * ({b} * %x) + %acc"
        f" : {type}, vector<32xf4E2M1FN>, {REGISTER}, vector<32xf4E2M1FN>, vector<4xf32>\n"
        f"vector.print {name} : vector<4xf32>\n"
    )


def pack(text):
    """This rewrite alone: the output, and the remarks."""
    module, reasons = read(text), []
    apply_rewrites(module, [PackScales()], lambda op, reason: reasons.append(reason))
    return to_text(module), reasons


def every_element(shape):
    """Each element as a scale of A, with the elements in reverse order as scales of B."""
    positions = [", ".join(map(str, at)) for at in np.ndindex(shape)]
    body = ""
    for n, (a, b) in enumerate(zip(positions, reversed(positions), strict=True)):
        byte_a, byte_b = n % 4, n // 2 % 4
        body += extract(f"%p{n}", a, shape) + insert(f"%a{n}", f"%p{n}", byte_a)
        body += extract(f"%q{n}", b, shape) + insert(f"%b{n}", f"%q{n}", byte_b)
        body += mfma(f"%a{n}[{byte_a}]", f"%b{n}[{byte_b}]", f"%r{n}")
    return function(body, shape)


SHAPES = [
    *((n,) for n in range(1, 14)),
    *product((1, 2, 3, 5), repeat=2),
    *[(1, 4), (4, 1), (2, 3, 2), (2, 1, 3, 1), (1, 1, 1)],
]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_element_of_every_small_shape(shape):
    before, count = every_element(shape), np.prod(shape)
    after = run_passes(before, "canonicalize")
    expect("same", before, after, trials=1)  # each of 64 lanes has its own scales
    assert ("vector.insert" in after) == (count < 4)
    assert pack(after)[0] == after


def test_the_output_is_mlir_opts_where_that_packs():
    texts = [every_element(shape) for shape in [(5,), (8,), (11,), (2, 3), (2, 1, 3, 1)]]
    ours = upstream([run_passes(text, "canonicalize") for text in texts])
    assert ours == upstream(texts, "-canonicalize")


def test_packing_again_changes_nothing():
    texts = sample(Scales.programs(), 30)
    packed = [pack(text)[0] for text in texts]
    assert sum(map(SUBJECTS["scale-packing"].was_rewritten, texts, packed)) >= 5
    for text in packed:
        assert pack(text)[0] == text


FIFTH = extract("%e", 5)
OTHER_BYTES = "".join(insert(f"%v{n + 1}", "%one", 1 + n % 3, f"%v{n}") for n in range(16))
SQUARE = vector([2, 2])

PACKED = {
    "behind other inserts": (FIFTH + insert("%v0", "%e", 0) + OTHER_BYTES + mfma("%v15[0]"), [8]),
    "over a dynamic insert": (
        FIFTH + insert("%v", "%one", "%i") + insert("%a", "%e", 0, "%v") + mfma(),
        [8],
    ),
    "constant operands as positions": (
        "%c0 = arith.constant 0 : index\n%c5 = arith.constant 5 : index\n"
        + (extract("%e", "%c5") + insert("%a", "%e", "%c0") + mfma()),
        [8],
    ),
    "a last index left out": (
        extract("%e", "1, 1", [2, 4, 1]) + insert("%a", "%e", 0) + mfma(),
        [2, 4, 1],
    ),
    "a 2-D register": (
        f"%square = vector.shape_cast %base : {REGISTER} to {SQUARE}\n"
        + (FIFTH + insert("%a", "%e", "1, 0", "%square", SQUARE) + mfma("%a[2]", type=SQUARE)),
        [8],
    ),
    "beside a B that cannot be": (
        FIFTH + insert("%a", "%e", 0) + insert("%b", "%one", 0) + mfma(b="%b[0]"),
        [8],
    ),
}


@pytest.mark.parametrize("case", PACKED)
def test_packs_element_5(case):
    before = function(*PACKED[case])
    after, _ = pack(before)
    expect("same", before, after, trials=8)
    expected = """
        CHECK: %[[GROUP:.*]] = vector.extract_strided_slice {{.*}}offsets = [4]
        CHECK: amdgpu.scaled_mfma 16x16x128 (%[[GROUP]][1] *
    """
    file_check(expected, after)


def from_source(position, shape):
    return function(extract("%e", position, shape) + insert("%a", "%e", 0) + mfma(), shape)


DECLINED = [
    ("the position of a vector.extract is dynamic", from_source("1, %i", [2, 4])),
    ("the position of a vector.extract gives poison", from_source(-1, [8])),
    (
        "the position of a vector.extract gives poison",
        from_source("0, %c4", [2, 4]).replace("{", "{ %c4 = arith.constant 4 : index", 1),
    ),
    ("its source is a scalable vector", from_source(5, ["[8]"])),
    ("its source is a scalable vector", from_source("1, 1", [4, "[4]"])),
    ("its source has fewer than 4 elements", from_source(2, [3])),
    ("its source has fewer than 4 elements", from_source("", [])),
    (
        "the position of a vector.insert is dynamic",
        function(FIFTH + insert("%v", "%e", 0) + insert("%a", "%one", "%i", "%v") + mfma()),
    ),
    (
        "the position of a vector.insert gives poison",
        function(FIFTH + insert("%v", "%e", 0) + insert("%a", "%one", -1, "%v") + mfma()),
    ),
    ("no insert writes the selected byte, 0", function(FIFTH + insert("%a", "%e", 2) + mfma())),
    (
        "it is not extracted from a vector",
        function(FIFTH + insert("%v", "%e", 0) + insert("%a", "%one", 0, "%v") + mfma()),
    ),
    (
        "none of the last 16 inserts writes the selected byte",
        function(FIFTH + insert("%v0", "%e", 0) + OTHER_BYTES + mfma("%v16[0]")),
    ),
    (
        "a vector is inserted, not one scale",
        function(f"%a = vector.insert %src, %base[] : {REGISTER} into {REGISTER}\n" + mfma(), [4]),
    ),
    ("it is passed as a scalar", function(FIFTH + mfma("%e[0]", type=E8M0))),
    (
        "it is extracted from where it was just inserted",
        function(
            insert("%v", "%one", 1) + extract("%e", 1, [4], "%v") + insert("%a", "%e", 0) + mfma()
        ),
    ),
]


@pytest.mark.parametrize(("reason", "text"), DECLINED, ids=[reason for reason, _ in DECLINED])
def test_declines(reason, text):
    assert pack(text) == (to_text(read(text)), [f"the scale of A is not packed: {reason}"])


def test_scales_that_come_whole_get_no_remark():
    text = function(mfma("%one[0]", type=E8M0))
    assert pack(text) == (to_text(read(text)), [])


def test_attributes_and_other_users_of_the_insert_are_kept():
    body = FIFTH + insert("%a", "%e", 0) + mfma().replace("%acc", "%acc {note}")
    after, _ = pack(function(body + f'"test.keep"(%a) : ({REGISTER}) -> ()'))
    expected = """
        CHECK: %[[KEPT:.*]] = vector.insert
        CHECK: amdgpu.scaled_mfma {{.*}}[1] * {{.*}} {note}
        CHECK: "test.keep"(%[[KEPT]])
    """
    file_check(expected, after)


@pytest.mark.parametrize(
    "name",
    [
        *("ok_pack_5_elements_index_4", "ok_pack_7_elements_index_3", "ok_pack_exactly_4"),
        *("ok_pack_only_b", "pack_dynamic_extract_1d", "pack_dynamic_insert"),
        "pack_insert_position_ignored",
    ],
)
def test_known_miscompiles(name):
    before = (ROOT / f"tests/miscompiles/{name}.mlir").read_text()
    (after,) = upstream([run_passes(before, "canonicalize")])
    assert after.count("vector.insert") == (0 if name.startswith("ok") else 1)
    expect("same", before, after, trials=8)


def test_work_is_linear_in_a_chain_with_many_users():
    def calls(count):
        body = FIFTH + insert("%v0", "%e", 0)
        for n in range(count):
            body += insert(f"%v{n + 1}", "%e", 1 + n % 3, f"%v{n}")
            body += mfma(f"%v{n + 1}[0]", f"%v{n + 1}[1]", f"%r{n}")
        module = read(function(body))
        return calls_made(apply_rewrites, module, [PackScales()], ignore_remark)

    assert calls(200) < 4.5 * calls(50)
