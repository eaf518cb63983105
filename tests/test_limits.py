"""Each limit of docs/opt.md, met by the real commands under a cap on CPU time and memory."""

import os
import subprocess
import sys

import pytest

from support.ir import run_passes

CPU_SECONDS, MEMORY = 30, 3 << 30
# Starts once, and then forks for each request, so that the imports are paid for only once.
SERVER = f"""
import os, resource, sys
import tilewright.cli.compile, tilewright.cli.run
from tilewright.cli import main
from tilewright.cli import opt
for line in sys.stdin:
    if not (child := os.fork()):
        resource.setrlimit(resource.RLIMIT_CPU, ({CPU_SECONDS}, {CPU_SECONDS}))
        resource.setrlimit(resource.RLIMIT_AS, ({MEMORY}, {MEMORY}))
        log, *sys.argv[1:] = line.split("\\t")[:-1]
        for stream in 1, 2:
            os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
        sys.exit(opt.main(sys.argv[2:]) if sys.argv[1] == "opt" else main.main())
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.fixture(scope="module")
def server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each thread takes address space
    with subprocess.Popen([sys.executable, "-c", SERVER], env=environment, **pipes) as process:
        yield process


@pytest.fixture
def capped(server, tmp_path):
    """The status of a command, and all that it wrote."""

    def run(*arguments, text=None):
        if text is not None:
            (file := tmp_path / "in.mlir").write_text(text)
            arguments = (*arguments, file)
        print(tmp_path / "log", *arguments, "", sep="\t", file=server.stdin, flush=True)
        return int(server.stdout.readline()), (tmp_path / "log").read_text()

    return run


def holding(attribute):
    return f'"my.op"() {{a = {attribute}}} : () -> ()\n'


def returning(type, *ops):
    return f"func.func @main() -> {type} {{ {' '.join(ops)} : {type} return %r : {type} }}"


MANY = 100_000
LONG_ALIAS = f'#s = "{"x" * 10 * MANY}"\n'
UNREADABLE = {
    "regions": ('"my.op"() ({' * MANY, "regions are nested more than 256"),
    "attributes": (holding("[" * MANY), "nested more than 256"),
    "types": (holding("tuple<" * MANY), "nested more than 256"),
    "locations": ("module {} loc(" + '"a"(' * MANY, "nested more than 256"),
    "affine": (holding(f"affine_map<(i)[n] -> (i{' + n' * MANY})>"), "nested more than 256"),
    "doubling aliases": (
        "#a0 = 1\n" + "".join(f"#a{i + 1} = [#a{i}, #a{i}]\n" for i in range(60)),
        "expands more than 100000",
    ),
    "long aliases": (LONG_ALIAS + holding(f"[{'#s, ' * 2000}1]"), "past the limit of 1 GiB"),
    "repeated lines": (LONG_ALIAS + holding("#s") * 2000, "past the limit of 1 GiB"),
    "dimensions": (holding(f"vector<{'1x' * MANY}f32>"), "more than 1024 dimensions"),
    "width": (holding("i16777216"), "limited to 16777215 bits"),
    "digits": (holding("9" * MANY), "4300 digits"),
    "wide list": (holding(f"dense<[{'1, ' * 9999}2]> : vector<10000xi16777215>"), "16 MiB"),
    "wide array": (holding(f"array<i16777208: {'1, ' * 9999}2>"), "16 MiB"),
    "results": ("vector.to_elements %v : vector<10000000000xf32>", "1048576"),
}
HUGE = "vector<1000000x1000000xf32>"
SPLAT = returning(HUGE, "%r = arith.constant dense<1.0>")


@pytest.mark.parametrize(("text", "message"), UNREADABLE.values(), ids=UNREADABLE)
def test_text_past_a_limit(capped, text, message):
    status, said = capped("opt", "-allow-unregistered-dialect", text=text)
    assert status == 1
    assert message in said.partition("\n")[0]


@pytest.mark.exhaustive
def test_a_file_that_never_ends(capped):
    assert capped("run", "/dev/zero") == (2, "error: /dev/zero is larger than the limit of 1 GiB\n")


@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        ("run", SPLAT, "more than the memory limit"),
        ("compile", SPLAT, "more than 16384 elements"),
        ("compile", returning(f"vector<{'1x' * 33}i8>", "%r = ub.poison"), "32 dimensions"),
        ("compile", "memref.global @g : memref<1000000000000xi8> = uninitialized", "2 GiB"),
        ("compile", "memref.global @g : memref<2000000000xi8> = dense<1>", "128 MiB"),
    ],
)
def test_too_large_to_spell_out(capped, command, text, message):
    status, said = capped(command, *["--emit=llvm"] * (command == "compile"), text=text)
    assert status == 2
    assert message in said


@pytest.mark.parametrize(
    "text",
    [
        returning(HUGE, f"%c = arith.constant dense<3.0> : {HUGE}", "%r = arith.mulf %c, %c"),
        returning("vector<100000000000xindex>", "%s = vector.step : vector<100000000000xindex>",
                  "%r = arith.muli %s, %s"),
        returning("vector<4096xi16777215>", "%r = arith.constant dense<-1>"),
    ],
)  # fmt: skip
def test_large_vectors_are_not_spelt_out(capped, text):
    status, said = capped("opt", "-canonicalize", "-cse", text=text)
    assert status == 0
    assert len(said) < 500


def test_a_huge_contraction_is_not_split(capped):
    v, m = "vector<65536x65536xf16>", "memref<65536x65536xf16>"
    maps = ", ".join(f"affine_map<(m, n, k) -> ({each})>" for each in ("m, k", "n, k", "m, n"))
    reads = (
        f"%{name} = vector.transfer_read %m[%i, %i], %p {{in_bounds = [true, true]}} : {m}, {v}"
        for name in "abc"
    )
    text = f"""func.func @f(%m: {m}, %i: index, %p: f16) {{ {" ".join(reads)}
      %d = vector.contract {{indexing_maps = [{maps}],
        iterator_types = ["parallel", "parallel", "reduction"]}} %a, %b, %c : {v}, {v} into {v}
      vector.transfer_write %d, %m[%i, %i] {{in_bounds = [true, true]}} : {v}, {m}
      return }}"""
    status, said = capped("opt", "-convert-vector-to-gpu=use-nvgpu", "--remarks", text=text)
    assert status == 0
    assert "more than 256 tiles" in said


def test_the_most_dimensions_are_read():
    assert (type := f"tensor<{'?x' * 1024}f32>") in run_passes(holding(type))
