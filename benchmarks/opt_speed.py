"""How fast tilewright-opt is: beside mlir-opt and xdsl-opt, and for each pass as its input grows.

    python benchmarks/opt_speed.py [--ops 20000] [--sizes 5000 50000] [--rounds 3]

Prints Markdown tables of CPU time, each figure the best of the rounds.
"""

import argparse
import resource
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from string import Template

from tilewright.ir.parsing import parse
from tilewright.ir.traversal import nested_ops
from tilewright.transforms.pipeline import parse_pipeline

TOOLS = ("tilewright-opt", "mlir-opt-22", "xdsl-opt")


@dataclass(frozen=True)
class Input:
    """One function of repeated ops. `$i` numbers a repetition, and `$last` the one before."""

    arguments: str
    repeated: str  # one op to a line
    chained: str = ""  # the type of `%x$i`, which each repetition hands to the next
    setup: str = ""

    def text(self, ops):
        count = ops // len(self.repeated.splitlines())
        template = Template(self.repeated)
        body = "\n".join(template.substitute(i=i + 1, last=i) for i in range(count))
        result = f"%x{count} : {self.chained}" if self.chained else ""
        arguments = self.arguments + (f", %x0: {self.chained}" if self.chained else "")
        heading = f"func.func @f({arguments}) -> ({self.chained})"
        return f"{heading} {{\n{self.setup}\n{body}\nfunc.return {result}\n}}\n"


ORDINARY = Input(  # only syntax that all three tools know
    "%m: memref<64x64xf32>, %k0: index, %f0: f32",
    """%c$i = arith.constant $i : index
    %k$i = arith.addi %k$last, %c$i : index
    %l$i = memref.load %m[%k$i, %k0] : memref<64x64xf32>
    %p$i = arith.mulf %l$i, %f$last : f32
    %f$i = arith.addf %p$i, %f0 : f32
    %b$i = vector.broadcast %f$i : f32 to vector<8xf32>
    %w$i = vector.load %m[%k0, %k$i] : memref<64x64xf32>, vector<8xf32>
    %x$i = vector.fma %b$i, %w$i, %x$last : vector<8xf32>
    vector.store %x$i, %m[%k$i, %k0] : memref<64x64xf32>, vector<8xf32>""",
    "vector<8xf32>",
)

HALVES, FLOATS = "vector<[4]xf16>", "vector<[4]xf32>"
OUTER_PRODUCTS = Input(
    f"%h: {HALVES}, %g: {HALVES}",
    f"""%a$i = arith.extf %h : {HALVES} to {FLOATS}
    %b$i = arith.extf %g : {HALVES} to {FLOATS}
    %t$i = arm_sme.outerproduct %a$i, %b$i acc(%x$last) : {FLOATS}, {FLOATS}
    %x$i = arm_sme.outerproduct %b$i, %a$i acc(%t$i) : {FLOATS}, {FLOATS}""",
    "vector<[4]x[4]xf32>",
)

TILE = "vector<16x16xf16>"
IN_BOUNDS = "{in_bounds = [true, true]}"
ACCESS = f"%m[%k, %k], %zero {IN_BOUNDS} : memref<64x64xf16>, {TILE}"
MAPS = ", ".join(f"affine_map<(i, j, k) -> ({axes})>" for axes in ("i, k", "k, j", "i, j"))
MATMUL = f'{{indexing_maps = [{MAPS}], iterator_types = ["parallel", "parallel", "reduction"]}}'
CONTRACTIONS = Input(
    "%m: memref<64x64xf16>, %k: index",
    f"""%a$i = vector.transfer_read {ACCESS}
    %b$i = vector.transfer_read {ACCESS}
    %c$i = vector.contract {MATMUL} %a$i, %b$i, %c$last : {TILE}, {TILE} into {TILE}
    vector.transfer_write %c$i, %m[%k, %k] {IN_BOUNDS} : {TILE}, memref<64x64xf16>""",
    setup=f"%zero = arith.constant 0.0 : f16\n%c0 = arith.constant dense<0.0> : {TILE}",
)


def accesses_through_views(dialect):
    view = "memref<8x8xf32, strided<[128, 1], offset: ?>>"
    return Input(
        "%m: memref<64x64xf32>, %j: index, %k: index",
        f"""%s$i = memref.subview %m[%j, %k] [8, 8] [2, 1] : memref<64x64xf32> to {view}
        %v$i = {dialect}.load %s$i[%j, %k] : {view}
        {dialect}.store %v$i, %s$i[%k, %j] : {view}""",
    )


FP4, SCALE, SCALES = "vector<32xf4E2M1FN>", "f8E8M0FNU", "vector<4xf8E8M0FNU>"
SCALED_PRODUCTS = Input(
    f"%a: {FP4}, %scales: vector<16x{SCALE}>, %any: {SCALES}",
    f"""%s$i = vector.extract %scales[6] : {SCALE} from vector<16x{SCALE}>
    %v$i = vector.insert %s$i, %any[0] : {SCALE} into {SCALES}
    %x$i = amdgpu.scaled_mfma 16x16x128 (%v$i[0] * %a) * (%v$i[0] * %a) + %x$last : """
    f"{SCALES}, {FP4}, {SCALES}, {FP4}, vector<4xf32>",
    "vector<4xf32>",
)

SCALED_EXTENSIONS = Input(
    f"%a: vector<8xf4E2M1FN>, %scales: {SCALES}",
    "%e$i = amdgpu.scaled_ext_packed_matrix %a scale(%scales) blockSize(32) firstScaleLane(0) "
    f"""firstScaleByte(0) : vector<8xf4E2M1FN>, {SCALES} -> vector<8xf32>
    %x$i = arith.addf %x$last, %e$i : vector<8xf32>""",
    "vector<8xf32>",
)

REPEATED_PRODUCTS = Input(
    "%k: i32",
    """%a$i = arith.muli %x$last, %k : i32
    %b$i = arith.muli %k, %x$last : i32
    %x$i = arith.addi %a$i, %b$i : i32""",
    "i32",
)

# Each pass, its input, and an op of which it must remove at least half.
PASSES = {
    "arm-sme-outer-product-fusion": (OUTER_PRODUCTS, "arm_sme.outerproduct"),
    "convert-vector-to-gpu": (CONTRACTIONS, "vector.contract"),
    "fold-memref-alias-ops": (accesses_through_views("memref"), "memref.subview"),
    "affine-fold-memref-alias-ops": (accesses_through_views("affine"), "memref.subview"),
    "canonicalize": (SCALED_PRODUCTS, "vector.insert"),
    "convert-amdgpu-to-rocdl{chipset=gfx1250}": (
        SCALED_EXTENSIONS,
        "amdgpu.scaled_ext_packed_matrix",
    ),
    "cse": (REPEATED_PRODUCTS, "arith.muli"),
}


def count(module, name):
    return sum(op.name == name for op in nested_ops(module))


def command_seconds(*command):
    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    start = used()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return used() - start


def compare_tools(ops, rounds):
    text = ORDINARY.text(ops)
    # Our parser copies an op whose line it has seen before. A numbered comment prevents that.
    varied = "".join(f"{line} // {number}\n" for number, line in enumerate(text.splitlines()))
    print(f"Reading, verifying and printing {ops:,} ops. The rates leave out start-up:\n")
    print("| tool | start-up, s | ops per second | the same, if no line repeats |")
    print("| --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{name}.mlir") for name in ("small", "large", "varied")]
        for file, content in zip(files, (ORDINARY.text(10), text, varied), strict=True):
            file.write_text(content)
        for tool in TOOLS:
            if not shutil.which(tool):
                print(f"| `{tool}` | not installed | | |")
                continue
            small, *large = (min(command_seconds(tool, f) for _ in range(rounds)) for f in files)
            rates = " | ".join(f"{ops / (seconds - small):,.0f}" for seconds in large)
            print(f"| `{tool}` | {small:.2f} | {rates} |", flush=True)


def pass_seconds(spelling, ops):
    source, removed = PASSES[spelling]
    module, pipeline = parse(source.text(ops)), parse_pipeline(f"builtin.module({spelling})")
    before, start = count(module, removed), time.process_time()
    pipeline.run(module, verify_each=False)
    seconds = time.process_time() - start
    if 2 * count(module, removed) > before:
        raise SystemExit(f"{spelling} left most {removed} ops, so its time would mean nothing")
    return seconds


def compare_sizes(sizes, rounds):
    print("\nEach pass alone, without reading, verifying and printing:\n")
    print(f"| pass | {sizes[0]:,} ops, s | {sizes[1]:,} ops, s | ratio |")
    print("| --- | ---: | ---: | ---: |")
    for spelling in PASSES:
        small, large = (min(pass_seconds(spelling, ops) for _ in range(rounds)) for ops in sizes)
        print(f"| `{spelling}` | {small:.2f} | {large:.2f} | {large / small:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ops", type=int, default=20_000, help="in the file that the tools read")
    parser.add_argument("--sizes", type=int, nargs=2, default=[5_000, 50_000], help="for passes")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    compare_tools(options.ops, options.rounds)
    compare_sizes(options.sizes, options.rounds)


if __name__ == "__main__":
    main()
