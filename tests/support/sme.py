"""Chains of SME outer products, written step by step."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    """One outer product of a chain."""

    narrow: str = "f16"
    lhs: str = "extf"
    rhs: str = "extf"
    kind: str = "add"
    masked: bool = False
    returned: bool = False  # a second use
    source: str = "argument"  # or "row", "dynamic row" or "half" of a larger extended vector
    attributes: str = ""
    same_masks: bool = False  # as the step before


def chain(steps, wide="f32", *, acc=True):
    """A function that accumulates the steps' products in turn."""
    lanes = 128 // int(wide[1:])
    row, mask = f"vector<[{lanes}]x{wide}>", f"vector<[{lanes}]xi1>"
    tile = f"vector<[{lanes}]x[{lanes}]x{wide}>"
    arguments, lines, results = [f"%t0: {tile}", "%i: index"], [], []
    for n, step in enumerate(steps):
        for name, extension in (f"%a{n}", step.lhs), (f"%b{n}", step.rhs):
            shape, extract = {
                "argument": (f"[{lanes}]", None),
                "row": (f"3x[{lanes}]", f"vector.extract {name}_all[{n % 3}]"),
                "dynamic row": (f"3x[{lanes}]", f"vector.extract {name}_all[%i]"),
                "half": (f"[{2 * lanes}]", f"vector.scalable.extract {name}_all[{n % 2 * lanes}]"),
            }[step.source]
            before, after = f"vector<{shape}x{step.narrow}>", f"vector<{shape}x{wide}>"
            arguments.append(f"{name}_in: {before}")
            whole = f"{name}_all" if extract else name
            lines.append(f"{whole} = arith.{extension} {name}_in : {before} to {after}")
            if extract:
                lines.append(f"{name} = {extract} : {row} from {after}")
        clauses = f"kind<{step.kind}>" + (f" acc(%t{n})" if n or acc else "")
        if step.masked and not step.same_masks:
            arguments += [f"%p{n}: {mask}", f"%q{n}: {mask}"]
            masks = f" masks(%p{n}, %q{n})"
        if step.masked:
            clauses += masks
        lines.append(
            f"%t{n + 1} = arm_sme.outerproduct %a{n}, %b{n} {clauses} {step.attributes}"
            f" : {row}, {row}"
        )
        if step.returned or n == len(steps) - 1:
            results.append(f"%t{n + 1}")
    tiles = ", ".join([tile] * len(results))
    lines.append(f"return {', '.join(results)} : {tiles}")
    return f"func.func @f({', '.join(arguments)}) -> ({tiles}) {{\n" + "\n".join(lines) + "\n}"
