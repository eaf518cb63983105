from fractions import Fraction

import numpy as np
import pytest

from support.running import expect_fault, main
from support.vector_runs import (
    assert_cases_print_as_runner,
    constant,
    evaluate,
    function,
    print_bits,
    random,
    run_lanes,
    vector,
)

SIZES = {"b": 2, "i": 3, "j": 2, "l": 2, "k": 5}  # l and k are reduced
EQUATIONS = "ik,kj->ij", "ki,jk->ji", "ik,k->i", "k,ki->i", "k,k->", "bk,bk->b", "bik,bkj->bij"


def contraction(equation, narrow, wide, kind="add", sizes=SIZES):
    """The op on %a, %b and %c, and their shapes and types."""
    operands = equation.replace("->", ",").split(",")
    loops = [loop for loop in sizes if loop in equation]
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(o)})>" for o in operands)
    iterators = ", ".join('"parallel"' if loop in operands[2] else '"reduction"' for loop in loops)
    shapes = [[sizes[loop] for loop in operand] for operand in operands]
    a, b, c = (
        vector(s, e) if s else e for s, e in zip(shapes, [narrow, narrow, wide], strict=True)
    )
    traits = (
        f"indexing_maps = [{maps}], iterator_types = [{iterators}], kind = #vector.kind<{kind}>"
    )
    return f"vector.contract {{{traits}}} %a, %b, %c : {a}, {b} into {c}", shapes, (a, b, c)


def operands_of(rng, shapes, narrow, wide):
    return [random(rng, s, e) for s, e in zip(shapes, [narrow, narrow, wide], strict=True)]


def case(rng, op, shapes, narrow, wide):
    triples = zip(
        "abc", operands_of(rng, shapes, narrow, wide), [narrow, narrow, wide], strict=True
    )
    lines = "".join(constant(f"%{name}", array, element) for name, array, element in triples)
    return f"{lines}%r = {op}\n{print_bits('%r', shapes[2], wide)}"


def parameters_of(types):
    return ", ".join(f"%{name}: {type}" for name, type in zip("abc", types, strict=True))


def test_contractions_match_the_runner_bit_for_bit():
    rng = np.random.default_rng(10)
    cases = [
        case(rng, *contraction(equation, element, element)[:2], element, element)
        for equation in (*EQUATIONS, "lk,kl->")
        for element in ("f32", "f16", "i8")
    ]
    assert_cases_print_as_runner(cases)


def test_mixed_precision_and_other_kinds_match_the_runners_outer_products():
    rng = np.random.default_rng(11)
    forms = [("i8", "i32", kind) for kind in ("add", "mul", "minui", "maxsi", "xor")]
    forms += [("f16", "f32", "maximumf"), ("f32", "f32", "minnumf"), ("f32", "f64", "mul")]
    cases = [case(rng, *contraction("ik,kj->ij", *form)[:2], *form[:2]) for form in forms]
    lowering = "-convert-vector-to-llvm=vector-contract-lowering=outerproduct"
    assert_cases_print_as_runner(cases, passes=["-convert-vector-to-scf", lowering])


def test_outer_products_match_the_runner_bit_for_bit():
    rng, cases = np.random.default_rng(12), []
    for element, kind in ("f32", "add"), ("f64", "add"), ("f32", "maxnumf"), ("i16", "minsi"):
        for columns in [2], []:
            rhs, shapes = vector(columns, element) if columns else element, [[3], columns]
            shapes.append([3, *columns])
            types = f"{{kind = #vector.kind<{kind}>}} : {vector([3], element)}, {rhs}"
            for operands in "%a, %b", "%a, %b, %c":
                op = f"vector.outerproduct {operands} {types}"
                cases.append(case(rng, op, shapes, element, element))
            mask = vector(shapes[2], "i1")
            masked = f"vector.mask %k {{ {op} }} : {mask} -> {vector(shapes[2], element)}"
            lines = constant("%k", random(rng, shapes[2], "i1"), "i1")
            cases.append(lines + case(rng, masked, shapes, element, element))
    assert_cases_print_as_runner(cases)


def test_fma_rounds_once():
    row, x = "vector<1xf32>", np.float32([1 + 2**-12])
    body = f"%r = vector.fma %a, %a, %c : {row}"
    assert evaluate(f"%a: {row}, %c: {row}", row, body, x, -(x * x)).tolist() == [2**-24]


@pytest.mark.parametrize("equation", [*EQUATIONS, "ilk,kjl->ji", "ilk,k->i"])
def test_masked_contractions(equation):
    rng, (op, shapes, types) = np.random.default_rng(13), contraction(equation, "i8", "i32")
    loops = "".join(loop for loop in SIZES if loop in equation)
    a, b, c = operands_of(rng, shapes, "i8", "i32")
    mask = random(rng, [SIZES[loop] for loop in loops], "i1")
    mask_type = vector(mask.shape, "i1")
    body = f"%r = vector.mask %k {{ {op} }} : {mask_type} -> {types[2]}"
    result = evaluate(f"{parameters_of(types)}, %k: {mask_type}", types[2], body, a, b, c, mask)
    expected = c + np.einsum(f"{loops},{equation}", mask, a, b, dtype=np.int32)
    np.testing.assert_array_equal(result, expected)


def test_a_contraction_too_large_to_do_at_once():
    sizes = {"i": 128, "j": 128, "k": 32}
    op, shapes, types = contraction("ik,kj->ij", "f16", "f32", sizes=sizes)
    a, b, c = operands_of(np.random.default_rng(14), shapes, "f16", "f32")
    products = (np.outer(a[:, k].astype("f4"), b[k].astype("f4")) for k in range(32))
    result = evaluate(parameters_of(types), types[2], f"%r = {op}", a, b, c)
    np.testing.assert_array_equal(result, sum(products) + c)


@pytest.mark.parametrize("element", ["f16", "bf16", "f32", "f64"])
def test_the_bound_covers_the_rounding_and_is_zero_without_any(element):
    op, shapes, types = contraction("ik,kj->ij", element, element)
    text = function(parameters_of(types), types[2], f"%r = {op}")
    arrays = operands_of(np.random.default_rng(15), shapes, element, element)
    exact = np.vectorize(lambda number: Fraction(float(number)), [object])
    a, b, c = map(exact, arrays)
    result = run_lanes(text, [array[None] for array in arrays], bound_rounding=True)
    errors = abs(exact(result.data[0]) - (a @ b + c)).astype(float)
    assert errors.any()
    assert (errors <= result.doubt[0] * (1 + 1e-9)).all()
    assert (result.doubt[0] <= 0.05 * (abs(a) @ abs(b) + abs(c))).all()
    whole = [np.rint(array).clip(-4, 4).astype(array.dtype)[None] for array in arrays]
    assert not run_lanes(text, whole, bound_rounding=True).doubts().any()


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [(100_000, {}, "memory limit"), (512, {"max_steps": 1000}, "limit of 1000 steps")],
)
def test_a_huge_contraction_meets_the_limits(size, options, message):
    op, _, types = contraction("ik,kj->ij", "f32", "f32", sizes=dict.fromkeys("ijk", size))
    lines = "".join(f"%{name} = arith.constant dense<1.0> : {types[0]}\n" for name in "abc")
    expect_fault(main(f"{lines}%r = {op}"), message, **options)
