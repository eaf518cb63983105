"""Headers for functions whose names C++, a compiler or <stdint.h> has taken."""

import pytest

import tilewright as tw

from support.oracles import run

SOMETIMES = ["new", "class", "and", "std", "linux", "unix"]
ALWAYS = ["asm", "intptr_t", "SIZE_MAX", "INT8_C", "tilewright_unranked"]
COMPILERS = [("cc", "-xc", "-std=gnu11"), ("cc", "-xc", "-std=c11"), ("c++", "-xc++")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("names")
    program = tw.compile(
        "".join(
            f"func.func @{name}(%x: i32) -> i32 {{ return %x : i32 }}"
            for name in SOMETIMES + ALWAYS
        )
    )
    (folder / "program.h").write_text(program.emit("header"))
    (folder / "program.o").write_bytes(program.emit("obj"))
    return folder


def output_of(folder, compiler, expression):
    (folder / "main.c").write_text(f"""#include <stdio.h>
        #include "program.h"
        int main(void) {{ printf("%d", {expression}); }}""")
    inputs = folder / "main.c", "-xnone", folder / "program.o"
    run(*compiler, "-Wall", "-Werror", *inputs, "-o", folder / "main")
    return int(run(folder / "main"))


@pytest.mark.parametrize("compiler", COMPILERS, ids=" ".join)
def test_each_can_be_called_by_its_alias(folder, compiler):
    calls = " + ".join(f"tilewright_{name}(1)" for name in SOMETIMES + ALWAYS)
    assert output_of(folder, compiler, calls) == len(SOMETIMES + ALWAYS)


def test_standard_c_keeps_the_plain_names(folder):
    calls = " + ".join(f"{name}(1)" for name in SOMETIMES)
    assert output_of(folder, COMPILERS[1], calls) == len(SOMETIMES)


@pytest.mark.parametrize("compiler", COMPILERS, ids=" ".join)
@pytest.mark.parametrize("name", ["new", "linux", "main"])
def test_a_kernels_header(compiler, name):
    header = tw.kernel(weights="mxfp4", name=name).emit("header")
    source = f"{header}\nint main(void) {{ tilewright_{name}(0, 0, 0, 0, 0, 0, 0, 0, 0, 1); }}"
    run(*compiler, "-Wall", "-Werror", "-fsyntax-only", "-", stdin=source)
