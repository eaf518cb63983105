"""Ways in which users spell a product, for every target with a matrix unit."""

import numpy as np

from support.contracts import Program, Vector

NT = "mk,nk->mn"
EXTF = "extf", "extf"
CASES = {}


def case(build):
    """`build(p)` writes a program, and gives the vector to store, unless it has stored one."""

    def program():
        result = build(p := Program())
        return p.write(result) if isinstance(result, Vector) else p

    CASES[build.__name__] = program


def product(name, spec, *types, **options):
    CASES[name] = lambda: (p := Program()).write(p.product(spec, *types, **options))


product("ragged", "mk,kn->mn", m=17, n=9, k=21)
product("tiny", NT, "bf16", m=1, n=3, k=2)
product("transposed", "km,nk->nm", "bf16", "f32", EXTF, m=20, n=16, k=24)
product("swapped", "nk,km->mn", m=5, n=33, k=16)
product("batched", "bmk,bkn->bmn", b=2, m=16, n=16, k=32)
product("batch_inside", "mbk,knb->nbm", b=3, m=7, n=10, k=12)
product("several_loops", "aimk,ink->amn", a=3, i=2, m=6, n=11, k=5)
product("matvec", "mk,k->m", m=24, k=40)
product("vecmat", "k,kn->n", "bf16", n=24, k=40)
product("narrow_sums", NT, "bf16", "bf16", m=16, n=16, k=8)
product("f32", NT, "f32", m=9, n=20, k=6)
product("f64", NT, "f64", "f64", m=9, n=7, k=6)
product("i8", NT, "i8", "i32", m=18, n=9, k=35)
product("i8_into_i16", NT, "i8", "i16", m=16, n=16, k=1)
product("u8", NT, "i8", "i32", ("extui", "extui"), m=16, n=8, k=32)
product("u8_by_i8", NT, "i8", "i32", ("extui", "extsi"), m=16, n=16, k=40)
product("i8_as_floats", NT, "i8", "f32", ("sitofp", "uitofp"), m=16, n=16, k=32)
product("fp8", NT, "f8E4M3FN", m=16, n=16, k=32)
product("two_fp8", NT, ("f8E4M3FN", "f8E5M2"), "f32", EXTF, m=16, n=16, k=50)
product("f16_by_fp4", NT, ("f16", "f4E2M1FN"), "f32", EXTF, m=16, n=16, k=32)
product("fp6", NT, "f6E3M2FN", m=16, n=8, k=35)


@case
def bias_relu_truncf(p):
    sums = p.product(NT, m=16, n=16, k=32)
    biased = p.binary("addf", sums, p.broadcast(p.read([16], "f32"), 16, 16), np.add)
    return p.cast(
        "truncf", p.binary("maxnumf", biased, p.splat(0, (16, 16), "f32"), np.fmax), "f16"
    )


@case
def relu_by_select(p):
    x, zero = p.product(NT, m=16, n=24, k=32), p.splat(0, (16, 24), "f32")
    above = p.op(f"arith.cmpf ogt, {x.name}, {zero.name} : {x.type}", "i1", x.exact > 0)
    text = f"arith.select {above.name}, {x.name}, {zero.name} : {above.type}, TYPE"
    return p.op(text, "f32", np.maximum(x.exact, 0))


@case
def bias_as_accumulator(p):
    bias = p.transpose(p.broadcast(p.read([16], "f32"), 8, 16), 1, 0)
    return p.contract(NT, p.read((16, 32), "f16"), p.read((8, 32), "f16"), bias)


@case
def constant_bias(p):
    numbers = np.arange(12.0)
    bias = p.op(f"arith.constant dense<{numbers.tolist()}> : TYPE", "f32", numbers)
    return p.binary("addf", p.product(NT, m=5, n=12, k=16), p.broadcast(bias, 5, 12), np.add)


@case
def padding_is_never_a_divisor(p):
    divisors = p.read((5, 7), "i32", array=np.full((5, 7), 3, np.int32))
    sums = p.product(NT, "i8", "i32", m=5, n=7, k=9)
    return p.binary("divsi", sums, divisors, lambda x, y: np.trunc(x / y))


@case
def padding_of_a_computed_factor(p):
    """0 / 0 is NaN, and 0 + 1 is not zero."""
    x = p.read((9, 21), "f16", array=np.full((9, 21), 2, np.float16))
    y = p.binary("addf", p.read((9, 21), "f16"), p.splat(1, (9, 21), "f16"), np.add)
    return p.contract(NT, p.binary("divf", x, x, np.divide), y, p.splat(0, (9, 9), "f32"))


@case
def out_of_bounds(p):
    a = p.read((16, 32), "f16", within=(11, 27), padding=2)
    b = p.read((20, 32), "f16", within=(40, 30), padding=1)
    p.write(p.contract(NT, a, b, p.read((16, 20), "f32", within=(3, 50))), within=(13, 17))


@case
def masked_transfers(p):
    a, b = p.read((16, 20), "f16", box=(9, 18), padding=3), p.read((16, 20), "f16", box=(16, 19))
    p.write(p.contract(NT, a, b, p.splat(1, (16, 16), "f32")), box=(12, 5))


@case
def masked_contract(p):
    """What is masked off may be anything."""
    a, b = p.numbers((2, 16, 32), "f16")
    a[:, 19:] = a[10:] = b[:, 19:] = np.nan
    a, b = p.read((16, 32), "f16", array=a), p.read((16, 32), "f16", array=b)
    return p.contract(NT, a, b, p.read((16, 16), "f32"), box={"m": 10, "n": 13, "k": 19})


@case
def loop_over_k(p):
    """The last step runs past the end of K. The factors of the next are loaded ahead."""
    a, b = p.numbers((2, 12, 70), "f16")
    places = [p.memory(each, "f16")[0].partition("[")[0] for each in (a, b)]
    pad, start = p.value("arith.constant 0.0 : f16"), p.read((12, 12), "f32")

    def tile(side, k):
        text = f"vector.transfer_read {places[side]}[%c0, {k}], {pad} : memref<12x70xf16>, TYPE"
        return p.op(text, "f16", np.zeros((12, 32)))

    first = tile(0, "%c0")
    carried = f"iter_args(%a = {first.name}, %sum = {start.name}) -> ({first.type}, {start.type})"
    p.lines.append(f"%last, %total = scf.for %k = %c0 to %c70 step %c32 {carried} {{")
    ahead = tile(0, p.value("arith.addi %k, %c32 : index"))
    old = Vector("%sum", "f32", start.exact)
    new = p.contract(NT, Vector("%a", "f16", first.exact), tile(1, "%k"), old)
    p.lines.append(f"scf.yield {ahead.name}, {new.name} : {first.type}, {start.type} }}")
    return Vector("%total", "f32", start.exact + np.float64(a) @ np.float64(b).T)


@case
def sums_as_either_factor(p):
    x = p.cast("truncf", p.product(NT, m=16, n=20, k=8), "f16")
    y = p.contract("mk,kn->mn", x, p.read((20, 8), "f16"), p.splat(0, (16, 8), "f32"))
    p.write(y)
    return p.contract("mk,kn->mn", p.read((3, 16), "f16"), x, p.splat(0, (3, 20), "f32"))


@case
def sums_in_two_layouts(p):
    x = p.product(NT, m=16, n=16, k=16)
    return p.binary("subf", x, p.transpose(x, 1, 0), np.subtract)


@case
def rows_less_their_maximum(p):
    x, low = p.product(NT, m=10, n=16, k=16), p.splat(-999, [10], "f32")
    text = f"vector.multi_reduction <maximumf>, {x.name}, {low.name} [1] : {x.type} to TYPE"
    highest = p.transpose(p.broadcast(p.op(text, "f32", x.exact.max(axis=1)), 16, 10), 1, 0)
    return p.binary("subf", x, highest, np.subtract)


@case
def row_sums_carried_and_stored(p):
    x, start = p.product(NT, m=20, n=12, k=8), p.read([20], "f32")
    p.lines.append(
        f"%r = scf.for %i = %c0 to %c2 step %c1 iter_args(%old = {start.name}) -> {start.type} {{"
    )
    new = p.value(f"vector.multi_reduction <add>, {x.name}, %old [1] : {x.type} to {start.type}")
    p.lines.append(f"scf.yield {new} : {start.type} }}")
    p.write(rows := Vector("%r", "f32", start.exact + 2 * x.exact.sum(axis=1)))
    return p.binary("addf", p.transpose(x, 1, 0), p.broadcast(rows, 12, 20), np.add)


@case
def sums_through_a_branch(p):
    x, y = p.product(NT, m=8, n=8, k=16), p.read((8, 8), "f32")
    sides = [f"{{ scf.yield {each.name} : TYPE }}" for each in (x, y)]
    condition = p.value("arith.cmpi ult, %c0, %c1 : index")
    chosen = p.op(f"scf.if {condition} -> TYPE {' else '.join(sides)}", "f32", x.exact)
    return p.contract(NT, p.read((8, 16), "f16"), p.read((8, 16), "f16"), chosen)


@case
def reshaped_and_sliced(p):
    a = p.reshape(p.read((10, 18), "f16"), 12, 15)
    x = p.contract(
        "bmk,nk->bmn", p.reshape(a, 2, 6, 15), p.read((7, 15), "f16"), p.read((2, 6, 7), "f32")
    )
    p.write(p.reshape(x, 4, 21))
    return p.op(f"vector.extract {x.name}[1] : TYPE from {x.type}", "f32", x.exact[1])


@case
def unrolled(p):
    """Two of four parts are inserted, and then another across their edges."""
    joined = p.splat(5, (32, 20), "f32")
    for offsets in (16, 0), (0, 10):
        joined = p.insert(p.product(NT, m=16, n=10, k=8), joined, *offsets)
    return p.insert(p.read((3, 7), "f32"), joined, 15, 6)


def mx(name, a, b, wide="f32", m=16, n=16, k=256):
    def program():
        p = Program()
        x, w = p.scaled(m, k, a, wide), p.scaled(n, k, b, wide)
        return p.write(p.contract(NT, x, w, p.read((m, n), "f32")))

    CASES[name] = program


mx("mxfp4", "f4E2M1FN", "f4E2M1FN", k=512)
mx("mxfp8_by_mxfp6_in_bf16", "f8E4M3FN", "f6E2M3FN", "bf16", k=128)
mx("mx_ragged", "f8E5M2", "f4E2M1FN", m=5, n=19, k=160)


@case
def mx_by_bf16(p):
    x, w = p.read((16, 64), "bf16"), p.scaled(16, 64, "f4E2M1FN", "bf16")
    return p.contract("mk,kn->mn", x, p.transpose(w, 1, 0), p.splat(0, (16, 16), "f32"))


@case
def mx_by_fp8(p):
    x, w = p.cast("extf", p.read((16, 128), "f8E4M3FN"), "f32"), p.scaled(16, 128, "f4E2M1FN")
    return p.contract(NT, x, w, p.splat(0, (16, 16), "f32"))


@case
def mx_by_blocks(p):
    """K is two loops, and the read repeats the scales. The last block is masked off, and NaN."""

    def factor():
        x, scales = p.read((16, 4, 32), "f4E2M1FN"), p.numbers((16, 4), "f8E8M0FNU")
        scales[:, 3] = np.nan
        place, memref = p.memory(scales, "f8E8M0FNU")
        text = (
            f"vector.transfer_read {place}, {p.value('ub.poison : f8E8M0FNU')} {{permutation_map ="
            f" affine_map<(i, j) -> (i, j, 0)>, in_bounds = [true, true, true]}} : {memref}, TYPE"
        )
        return p.scale(x, p.op(text, "f8E8M0FNU", scales[..., None].repeat(32, 2)), "f32")

    return p.contract("mjk,njk->mn", factor(), factor(), p.read((16, 16), "f32"), box={"j": 3})


@case
def mx_packed(p):
    def factor(rows):
        elements = p.numbers((rows, 96), "f4E2M1FN")
        codes = elements.view(np.uint8)
        packed = p.read((rows, 48), "i8", array=(codes[:, ::2] | codes[:, 1::2] << 4).view(np.int8))
        x = p.op(f"vector.bitcast {packed.name} : {packed.type} to TYPE", "f4E2M1FN", elements)
        scales = p.broadcast(p.read((rows, 3, 1), "f8E8M0FNU"), rows, 3, 32)
        return p.reshape(p.scale(p.reshape(x, rows, 3, 32), scales, "f32"), rows, 96)

    return p.contract(NT, factor(16), factor(10), p.splat(0, (16, 10), "f32"))


@case
def mx_with_one_scale(p):
    x, scale = p.read((16, 64), "f8E5M2"), p.value("arith.constant 4.0 : f8E8M0FNU")
    text = f"arith.scaling_extf {x.name}, {scale} : {x.type}, f8E8M0FNU to TYPE"
    return p.contract(
        NT, p.op(text, "f32", 4 * x.exact), p.scaled(8, 64, "f4E2M1FN"), p.read((16, 8), "f32")
    )


@case
def short_blocks(p):
    x, w = (p.scaled(16, 64, "f4E2M1FN", block=16) for _ in range(2))
    return p.contract(NT, x, w, p.splat(0, (16, 16), "f32"))


@case
def nvfp4_with_negative_scales(p):
    def factor():
        x = p.cast("extf", p.read((16, 4, 16), "f4E2M1FN"), "f32")
        scales = p.broadcast(p.cast("extf", p.read((16, 4, 1), "f8E4M3FN"), "f32"), 16, 4, 16)
        return p.binary("mulf", x, scales, np.multiply)

    return p.contract("mjk,njk->mn", factor(), factor(), p.splat(0, (16, 16), "f32"))
