from itertools import product

import pytest

from support.folding import assert_folds_as_upstream, assert_stays, op_names, returning
from support.ir import run_passes
from support.running import printed_by_runner

ARGUMENTS = "%x: i8, %y: i8, %unknown: i1"
EFFECT = '%e = "a.effect"() : () -> i8'


def test_known_choices_fold_as_upstream():
    bodies = [f"%r = scf.execute_region -> i8 {{ {EFFECT}  scf.yield %e : i8 }}"]
    for condition in ("true", "false"):
        bodies += [
            f"""%c = arith.constant {condition}
                scf.if %c {{ {EFFECT} }}
                %r = scf.if %c -> i8 {{ {EFFECT}  scf.yield %e : i8 }}
                     else {{ scf.yield %y : i8 }}""",
            f"""%c = arith.constant {condition}
                cf.cond_br %c, ^loop(%x : i8), ^end(%y : i8)
              ^loop(%a: i8):
                %b = "a.effect"(%a) : (i8) -> i8
                cf.br ^end(%b : i8)
              ^end(%r: i8):""",
        ]
    for choice in (-1, 3):
        bodies += [
            f"""%c = arith.constant {choice} : index
                %r = scf.index_switch %c -> i8
                case 3 {{ scf.yield %x : i8 }} default {{ scf.yield %y : i8 }}""",
            f"""%c = arith.constant {choice} : i32
                cf.switch %c : i32, [default: ^end(%x : i8), -1: ^end(%y : i8)]
              ^end(%r: i8):""",
        ]
    bodies.append(f'%c = arith.constant true  cf.assert %c, ""  {EFFECT.replace("%e", "%r")}')
    assert_folds_as_upstream(*(returning("i8", body, ARGUMENTS) for body in bodies))


def loop(sign, start, stop, step):
    return f"""%start = arith.constant {start} : i8
               %stop = arith.constant {stop} : i8
               %step = arith.constant {step} : i8
               %r = scf.for {sign} %i = %start to %stop step %step
                   iter_args(%a = %step) -> i8 : i8 {{
                 vector.print %i : i8
                 %b = arith.addi %a, %i : i8
                 scf.yield %b : i8
               }}"""


def test_short_loops_print_the_same():
    cases = list(product(["", "unsigned"], [-20, 0, 3], [-19, 0, 4, 5], [1, 2]))
    body = "\n".join(
        f"scf.execute_region {{ {loop(*case)}  vector.print %r : i8  scf.yield }}" for case in cases
    )
    before = f"func.func @main() {{ {body}  return }}"
    after = run_passes(before, "canonicalize")

    def trips(sign, start, stop, step):
        return len(range(start % 256, stop % 256, step) if sign else range(start, stop, step))

    assert op_names(after).count("scf.for") == sum(trips(*case) > 1 for case in cases)
    assert printed_by_runner(after) == printed_by_runner(before)


@pytest.mark.parametrize("bounds", [(0, 1, 0), (5, 0, -1), (100, 120, 100)])
def test_a_loop_with_a_bad_step_stays(bounds):
    assert_stays(returning("i8", loop("", *bounds)), "scf.for")


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("cf.assert", '%c = arith.constant false  cf.assert %c, ""'),
        ("scf.execute_region", f"scf.execute_region no_inline {{ {EFFECT}  scf.yield }}"),
        ("scf.if", f"scf.if %unknown {{ {EFFECT} }}"),
        ("cf.br", f"cf.br ^again  ^again: {EFFECT}  cf.cond_br %unknown, ^again, ^end  ^end:"),
    ],
)
def test_other_control_flow_stays(name, body):
    assert_stays(f"func.func @f({ARGUMENTS}) {{ {body}  return }}", name)
