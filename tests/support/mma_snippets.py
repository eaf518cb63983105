"""Short functions on 16x16 tiles, for the tests of `-convert-vector-to-gpu`."""

V, M = "vector<16x16xf16>", "memref<16x16xf16>"
IN_BOUNDS = "in_bounds = [true, true]"
SWAPPED = "permutation_map = affine_map<(i, j) -> (j, i)>"


def vec(element):
    return f"vector<16x16x{element}>"


def load(name, source=None, type=None, *, element="f16", at="%i, %i", mask="", attrs=IN_BOUNDS):
    types = f"{type or f'memref<16x16x{element}>'}, {vec(element)}"
    operands = f"{source or f'%{element}'}[{at}], %pad_{element}{mask}"
    return f"{name} = vector.transfer_read {operands} {{{attrs}}} : {types}\n"


def store(value, target=None, type=None, *, element="f16", attrs=IN_BOUNDS):
    types = f"{vec(element)}, {type or f'memref<16x16x{element}>'}"
    target = target or f"%{element}"
    return f"vector.transfer_write {value}, {target}[%i, %i] {{{attrs}}} : {types}\n"


def contract(name, operands, factor="f16", acc="f16", *, layout="mk kn mn", kind="add"):
    maps = ", ".join(f"affine_map<(m, n, k) -> ({', '.join(each)})>" for each in layout.split())
    return (
        f"{name} = vector.contract {{indexing_maps = [{maps}], kind = #vector.kind<{kind}>,"
        f' iterator_types = ["parallel", "parallel", "reduction"]}}'
        f" {operands} : {vec(factor)}, {vec(factor)} into {vec(acc)}\n"
    )


def cast(name, op, source, old, new):
    return f"{name} = arith.{op} {source} : {vec(old)} to {vec(new)}\n"


def function(*parts, arguments=""):
    """Has a memref and a padding of each element type, named after it."""
    elements = ("f16", "bf16", "f32", "f64", "i8", "i32")
    given = "".join(f", %{e}: memref<16x16x{e}>, %pad_{e}: {e}" for e in elements)
    return f"""func.func @f(%i: index{given}{arguments and ", "}{arguments}) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      {"".join(parts)}
      return
    }}"""


def negated(*source, element="f16", arguments="", **target):
    """Writes the negation of the `%x` that `source` defines."""
    negation = f"\n%y = arith.negf %x : {vec(element)}\n"
    return function(*source, negation, store("%y", element=element, **target), arguments=arguments)


def read_from(type, **options):
    return negated(load("%x", "%m", type, **options), arguments=f"%m: {type}")


def written_to(type):
    return negated(load("%x"), target="%m", type=type, arguments=f"%m: {type}")


def product(*source, factor="f16", acc="f16", **options):
    """Adds the square of `%x` to a matrix in memory."""
    square = contract("%d", "%x, %x, %c", factor, acc, **options)
    return function(*source, load("%c", element=acc), square, store("%d", element=acc))


def launch(*body):
    return f"""gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
        threads(%tx, %ty, %tz) in (%sx = %i, %sy = %c1, %sz = %c1) {{
      {"".join(body)}
      gpu.terminator
    }}"""
