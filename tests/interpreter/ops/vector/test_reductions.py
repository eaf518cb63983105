import numpy as np
import pytest

from support.running import expect_fault, main, printed
from support.vector_runs import (
    assert_cases_print_as_runner,
    constant,
    evaluate,
    function,
    print_bits,
    random,
    vector,
)

INTEGER_KINDS = "add", "mul", "minsi", "minui", "maxsi", "maxui", "and", "or", "xor"
FLOAT_KINDS = "add", "mul", "minnumf", "maxnumf", "minimumf", "maximumf"
KINDS = [
    *((kind, element) for kind in INTEGER_KINDS for element in ("i8", "i64")),
    *((kind, element) for kind in FLOAT_KINDS for element in ("f32", "f64")),
    ("add", "f16"),
]


def test_reductions_match_the_runner_bit_for_bit():
    rng, cases = np.random.default_rng(6), []
    for kind, element in KINDS:
        row = vector([7], element)
        body = constant("%v", random(rng, 7, element), element)
        body += constant("%acc", random(rng, (), element), element)
        body += constant("%k", random(rng, 7, "i1") | (np.arange(7) == 3), "i1")
        for i, operands in enumerate(["%v", "%v, %acc"]):
            op = f"vector.reduction <{kind}>, {operands} : {row} into {element}"
            body += f"%r{i} = {op}\n{print_bits(f'%r{i}', (), element)}"
            if not kind.endswith("imumf"):  # MLIR 22 gives these a wrong neutral element
                body += f"%m{i} = vector.mask %k {{ {op} }} : vector<7xi1> -> {element}\n"
                body += print_bits(f"%m{i}", (), element)
        cases.append(body)
    assert_cases_print_as_runner(cases)


def test_multi_reductions_match_the_runner_bit_for_bit():
    rng, cases, shape = np.random.default_rng(7), [], (2, 3, 2)
    for kind, element in KINDS[::2]:
        axes = sorted(rng.permutation(3)[: rng.integers(1, 4)].tolist())
        kept = [size for axis, size in enumerate(shape) if axis not in axes]
        cases.append(f"""
            {constant("%v", random(rng, shape, element), element)}
            {constant("%acc", random(rng, kept, element), element)}
            %r = vector.multi_reduction <{kind}>, %v, %acc {axes}
              : {vector(shape, element)} to {vector(kept, element) if kept else element}
            {print_bits("%r", kept, element)}""")
    passes = ["-lower-vector-multi-reduction=lowering-strategy=inner-reduction"]
    assert_cases_print_as_runner(cases, passes=passes)


@pytest.mark.parametrize("element", ["f32", "f8E5M2"])
@pytest.mark.parametrize(
    ("kind", "numbers", "expected"),
    [
        ("maximumf", "-2.0, 8.0, -3.0", "-2"),
        ("minimumf", "0.0, -8.0, -0.0", "-0"),
        ("maxnumf", "-2.0, 8.0, -3.0", "-2"),
        ("mul", "-2.0, 8.0, -3.0", "6"),
    ],
)
def test_what_is_masked_off_does_not_count(element, kind, numbers, expected):
    row = vector([3], element)
    text = main(f"""
        %v = arith.constant dense<[{numbers}]> : {row}
        %p = vector.shuffle %v, %v [0, -1, 2] : {row}, {row}
        %k = arith.constant dense<[true, false, true]> : vector<3xi1>
        %r = vector.mask %k {{ vector.reduction <{kind}>, %p : {row} into {element} }}
          : vector<3xi1> -> {element}
        vector.print %r : {element}""")
    assert printed(text) == f"{expected}\n"


def test_nan():
    def reducing(kind, flags=""):
        body = f"%r = vector.reduction <{kind}>, %v {flags} : vector<3xf32> into f32"
        return "%v: vector<3xf32>", "f32", body

    values = np.float32([1, np.nan, 2])
    assert evaluate(*reducing("maxnumf"), values) == 2
    assert np.isnan(evaluate(*reducing("maximumf"), values))
    expect_fault(function(*reducing("maxnumf", "fastmath<nnan>")), "`nnan` promise", values)


def test_a_masked_multi_reduction():
    rng, cube = np.random.default_rng(8), "vector<2x3x4xi32>"
    values, mask = random(rng, (2, 3, 4), "i32"), random(rng, (2, 3, 4), "i1")
    body = f"""%r = vector.mask %k {{
        vector.multi_reduction <maxsi>, %v, %acc [2, 0] : {cube} to vector<3xi32>
      }} : vector<2x3x4xi1> -> vector<3xi32>"""
    parameters = f"%v: {cube}, %k: vector<2x3x4xi1>, %acc: vector<3xi32>"
    result = evaluate(parameters, "vector<3xi32>", body, values, mask, np.int32([-9] * 3))
    assert result.tolist() == values.max((0, 2), where=mask, initial=-9).tolist()


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize(
    ("kind", "element", "ufunc"),
    [
        ("add", "bf16", np.add),
        ("mul", "f16", np.multiply),
        ("minimumf", "f32", np.minimum),
        ("xor", "i16", np.bitwise_xor),
    ],
)
def test_scans(axis, kind, element, ufunc):
    values = random(np.random.default_rng(9), (2, 5, 3), element)
    slices = list(np.moveaxis(values, axis, 0))
    initial = slices[-1] + slices[0]
    whole, part = vector(values.shape, element), vector(initial.shape, element)
    for inclusive, terms in ("true", slices), ("false", [initial, *slices[:-1]]):
        expected = terms[:1]
        for term in terms[1:]:
            expected.append(ufunc(expected[-1], term))
        scan = f"vector.scan <{kind}>, %v, %a {{inclusive = {inclusive}, reduction_dim = {axis}}}"
        parameters, scan = f"%v: {whole}, %a: {part}", f"{scan} : {whole}, {part}"
        result = evaluate(parameters, whole, f"%r, %last = {scan}", values, initial)
        assert result.tolist() == np.stack(expected, axis).tolist()
        result = evaluate(parameters, part, f"%all, %r = {scan}", values, initial)
        assert result.tolist() == expected[-1].tolist()
