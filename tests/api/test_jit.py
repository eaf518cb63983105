"""`tilewright run --jit`."""

# ruff: noqa: E501

import csv
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tilewright.ir.diagnostics import LocatedError

from support.ir import file_check
from support.native import assert_all_print_alike, printed_natively
from support.oracles import shared
from support.running import main, printed

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.mlir"))


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_prints_as_mlir_runner_and_the_interpreter(path):
    assert_all_print_alike(path.read_text())


@pytest.mark.exhaustive
def test_upstreams_integration_tests():
    """As one program, with each file's symbols renamed, since a run costs two new processes."""
    rows = csv.DictReader(shared("upstream/cases.tsv").read_text().splitlines(), delimiter="\t")
    rows = [r for r in rows if r["suite"] == "run" and re.search(r"Vector/CPU/[^/]*$", r["file"])]
    texts, definitions, calls = [shared(f"upstream/{r['file']}").read_text() for r in rows], [], []
    for index, (row, text) in enumerate(zip(rows, texts, strict=True)):
        text = re.sub(r"^func.func private @print.*", "", text, flags=re.MULTILINE)
        definitions.append(
            re.sub(r"([@#])(?!printMemref|vector\.)(?=[a-zA-Z_])", rf"\1f{index}_", text)
        )
        calls.append(
            f'call @f{index}_{row["arguments"].split()[1]}() : () -> () vector.print str "\\n=====\\n"'
        )
    definitions.append("func.func private @printMemrefF32(memref<*xf32>)")
    outputs = printed_natively(main("\n".join(calls), "\n".join(definitions))).split("\n=====\n")
    assert len(texts) > 20
    for text, output in zip(texts, outputs[:-1], strict=True):
        file_check(text, output, reprint=False)


def test_what_mlir_runner_cannot_run():
    text = main(
        """
        %low = arith.constant 100 : i8
        %high = arith.constant 127 : i8
        %step = arith.constant 20 : i8
        scf.for %i = %low to %high step %step : i8 { vector.print %i : i8 }
        scf.forall (%i, %j) in (2, 2) { %k = index.shl %i, %j  vector.print %k : index }
        %tiny = arith.constant dense<[0.5, -6.0]> : vector<2xf4E2M1FN>
        vector.print %tiny : vector<2xf4E2M1FN>
        %nan = arith.constant dense<[0x7F800001, 0xFFC00123]> : vector<2xf32>
        %bits = arith.bitcast %nan : vector<2xf32> to vector<2xi32>
        vector.print %bits : vector<2xi32>
        %many = arith.constant dense<3> : vector<65x64xi4>
        %sum = vector.extract %many[64, 63] : i4 from vector<65x64xi4>
        vector.print %sum : i4
        %x = arith.constant -2.5 : bf16
        call @printBF16(%x) : (bf16) -> ()
    """,
        "func.func private @printBF16(bf16)",
    )
    assert_all_print_alike(text, runner=False)


def test_names_of_the_c_library_stay_the_users():
    text = main(
        "%x = arith.constant 2.0 : f64  %y = call @exp(%x) : (f64) -> f64  vector.print %y : f64",
        """func.func @exp(%x: f64) -> f64 { %y = math.exp %x : f64  return %y : f64 }
        func.func @printf() { return }  func.func @"llvm.trap"() { return }""",
    )
    assert printed_natively(text) == printed(text) == "7.38906\n"


def test_results_are_shown_as_the_interpreter_shows_them():
    assert printed_natively("""
        memref.global @g : memref<2xi4> = dense<[-3, 2]>
        func.func @main() -> (i8, bf16, vector<2xi1>, memref<2xi4>) {
          %a = arith.constant -3 : i8
          %b = arith.constant 1.5 : bf16
          %c = vector.constant_mask [1] : vector<2xi1>
          %d = memref.get_global @g : memref<2xi4>
          return %a, %b, %c, %d : i8, bf16, vector<2xi1>, memref<2xi4>
        }""").splitlines() == ["-3", "1.5", "[ True False]", "[-3  2]"]  # fmt: skip


@pytest.mark.parametrize("type", ["f16", "f32"])
def test_a_float_result_has_no_more_digits_than_its_type(type):
    text = f"func.func @main() -> {type} {{ %a = arith.constant 0.2 : {type} return %a : {type} }}"
    assert printed_natively(text) == "0.2\n"


FAULTS = {
    "division by zero": "%z = arith.constant dense<[1, 0]> : vector<2xi8>  %q = arith.remui %z, %z : vector<2xi8>  vector.print %q : vector<2xi8>",
    "100% wrong": '%no = arith.constant false  cf.assert %no, "100% wrong"',
    "out of memory": "%n = arith.constant 4611686018427387904 : index  %m = memref.alloc(%n) : memref<?xf64>  %p = memref.extract_aligned_pointer_as_index %m : memref<?xf64> -> index  vector.print %p : index",
    "too deep a recursion": "call @main() : () -> ()",
    "outside its memory": "%m = memref.alloc() : memref<f32>  %far = memref.reinterpret_cast %m to offset: [1125899906842624], sizes: [], strides: [] : memref<f32> to memref<f32, strided<[], offset: 1125899906842624>>  %u = memref.cast %far : memref<f32, strided<[], offset: 1125899906842624>> to memref<*xf32>  call @printMemrefF32(%u) : (memref<*xf32>) -> ()",
    "ub.unreachable": "scf.execute_region { ub.unreachable }",
    "@system has no body": "call @system() : () -> ()",
}  # fmt: skip


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_a_located_error(message):
    declarations = "func.func private @system()  func.func private @printMemrefF32(memref<*xf32>)"
    with pytest.raises(LocatedError, match=r"^<string>:\d+:\d+: error: ") as caught:
        printed_natively(main(FAULTS[message], declarations))
    assert message in caught.value.diagnostic.message


def test_the_command_keeps_what_was_printed_before_a_fault():
    text = main(f'vector.print str "so far"\n{FAULTS["division by zero"]}')
    command = [
        sys.executable,
        "-c",
        "from tilewright.cli.main import main; main()",
        "run",
        "-",
        "--jit",
    ]
    result = subprocess.run(command, input=text, text=True, capture_output=True)
    assert (result.returncode, result.stdout) == (2, "so far")
    assert re.match(r"<stdin>:4:\d+: error: division by zero\n", result.stderr)


@pytest.mark.parametrize("sign", "su")
def test_extended_multiplies_of_64_bits(sign):
    values = {"i64": "-4294967297", "index": "-3", "vector<2xi64>": "dense<[-1, 4294967296]>"}
    lines = (
        f"""%x{i} = arith.constant {value} : {type}
        %low{i}, %high{i} = arith.mul{sign}i_extended %x{i}, %x{i} : {type}
        vector.print %low{i} : {type}
        vector.print %high{i} : {type}"""
        for i, (type, value) in enumerate(values.items())
    )
    assert_all_print_alike(main("\n".join(lines)))


def test_masks_cross_calls():
    """With AVX-512, LLVM 22 aborts on some that are passed by value. Ours go by address."""
    functions, lines = [], []
    for type in "vector<i1>", *(f"vector<{shape}xi1>" for shape in (1, 2, 4, 16, "2x1")):
        name, at = f"f{len(lines)}", ", ".join("0" * (type.count("x")))
        functions.append(f"""
            memref.global @{name}_mask : memref<{type}> = uninitialized
            func.func private @{name}_lane(%lane: i1) attributes {{no_inline}} {{
              vector.print %lane : i1
              return }}
            func.func private @{name}(%k: {type}) -> {type} attributes {{no_inline}} {{
              %lane = vector.extract %k[{at}] : i1 from {type}
              call @{name}_lane(%lane) : (i1) -> ()
              %flipped = arith.xori %k, %k : {type}
              return %flipped : {type} }}""")
        lines.append(f"""
            %{name}_true = arith.constant dense<true> : {type}
            %{name}_at = memref.get_global @{name}_mask : memref<{type}>
            memref.store %{name}_true, %{name}_at[] : memref<{type}>
            vector.print str "next"
            %{name}_loaded = memref.load %{name}_at[] : memref<{type}>
            %{name}_once = call @{name}(%{name}_loaded) : ({type}) -> {type}
            %{name}_twice = call @{name}(%{name}_once) : ({type}) -> {type}""")
    assert_all_print_alike(main("".join(lines), "".join(functions)), runner=False)
