from math import prod

import numpy as np

from support.running import expect_fault, main, printed
from support.vector_runs import assert_cases_print_as_runner, vector


def printing(element, *numbers):
    type = vector([len(numbers)], element)
    return f"""
        %v = arith.constant dense<[{", ".join(map(str, numbers))}]> : {type}
        %s = vector.extract %v[0] : {element} from {type}
        vector.print %v : {type}
        vector.print %s : {element}"""


def test_numbers_print_as_under_the_runner():
    numbers = "-0.0", 1.1, "1.0e-5", 1234.5678, -60000.0
    cases = [printing(element, *numbers) for element in ("f16", "bf16", "f32", "f64")]
    cases += [
        printing("f32", "0xFFC00000", "0x7FC00000", "0xFF800000", "0x00000001", 999999.5, "1.0e20"),
        printing("f16", "0xFE00", "0x7E00", "0x7C00"),
        printing("i1", "true", "false"),
        *(printing(f"i{n}", -(2 ** (n - 1)), -1, 1) for n in (2, 4, 8, 13, 16, 32, 64)),
        printing("index", -1, 7),
    ]
    assert_cases_print_as_runner(cases)


def test_shapes_punctuation_and_strings_print_as_under_the_runner():
    shapes = {
        "newline": (),
        "comma": (1,),
        "open": (2, 3),
        "close": (2, 1, 2),
        "no_punctuation": (3,),
    }
    cases = []
    for punctuation, shape in shapes.items():
        numbers, type = np.arange(prod(shape)).reshape(shape).tolist(), vector(shape, "i32")
        cases.append(f"""
            %v = arith.constant dense<{numbers}> : {type}
            vector.print %v : {type} punctuation <{punctuation}>
            vector.print punctuation <{punctuation}>""")
    assert_cases_print_as_runner([*cases, r'vector.print str "a%d\tb\n\C3\A9\00hidden"'])


def test_narrow_floats_and_unsigned_integers():
    text = main(printing("f8E4M3FN", -448.0, 0.5) + "\n" + printing("ui8", 255).replace("%", "%u"))
    assert printed(text) == "( -448, 0.5 )\n-448\n( 255 )\n255\n"


def test_a_tile_prints_row_by_row():
    tile, rows = "vector<[2]x[2]xf64>", "vector<2x[2]xf64>"
    text = main(f"""
        %t = arith.constant dense<1.0> : {tile}
        %r = arith.constant dense<2.0> : {rows}
        vector.print %t : {tile}
        vector.print %r : {rows}""")
    expected = "( 1, 1, 1, 1 )\n" * 4 + "( ( 2, 2, 2, 2 ), ( 2, 2, 2, 2 ) )\n"
    assert printed(text, vscale=2) == expected


def test_printing_poison_is_an_error():
    text = main("%v = ub.poison : vector<2xi8>\nvector.print %v : vector<2xi8>")
    expect_fault(text, "depends on poison")
