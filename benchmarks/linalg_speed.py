"""How fast users' linalg runs on the host: beside `tw.linear`, and beside IREE's CPU back end.

    python benchmarks/linalg_speed.py [--rounds 15] [--only layer|iree|compile] [--small]

Prints Markdown tables. The exit status is 1 if a result is wrong.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from linalg_programs import attention, layer, mlp

import tilewright as tw
from tilewright.runtime.threads import usable_cpus

from peers.contender import interleaved

LAYER_GOAL, IREE_GOAL, COMPILE_SECONDS = 0.9, 1.0, 3.0
MOST_ERROR = 1e-4  # relative, in the Frobenius norm

IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
]
IREE_VARIANTS = {
    "O3": [],
    "data tiling": ["--iree-opt-data-tiling", "--iree-llvmcpu-enable-ukernels=all"],
}

# A new process with an empty cache. Importing is not counted, but the first call is.
FIRST_CALL = """
import sys, time
import numpy as np
from tilewright import compile
text, arrays = open(sys.argv[1]).read(), list(np.load(sys.argv[2]).values())
start = time.perf_counter()
compile(text)(*arrays)
print(time.perf_counter() - start)
"""


def programs(small):
    if small:
        return {"MLP 4x32x64": mlp(4, 32, 64), "attention 2x16x8": attention(2, 16, 8)}
    return {
        "MLP 1x1024x4096": mlp(1, 1024, 4096),
        "MLP 256x1024x4096": mlp(256, 1024, 4096),
        "MLP 128x512x2048": mlp(128, 512, 2048),
        "attention 8x128x64": attention(8, 128, 64),
        "attention 12x512x64": attention(12, 512, 64),
    }


def require_right(name, call, case):
    y = np.asarray(call(), np.float64)
    error = np.linalg.norm(y - case.expected) / np.linalg.norm(case.expected)
    if not error < MOST_ERROR:
        sys.exit(f"{name} is wrong: its error is {error:.1e}")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def race(name, threads, case, ours, theirs, goal, rounds):
    """The fastest of `theirs` counts."""
    for who, call in {"ours": ours, **theirs}.items():
        require_right(f"{name}, {who},", call, case)
    own, *others = map(min, interleaved([ours, *theirs.values()], rounds))
    ratio = min(others) / own
    times = (f"{1e3 * seconds:.3f}" for seconds in (own, *others))
    row(name, threads, *times, f"{ratio:.2f}{' SHORT' * (ratio < goal)}")


def beside_linear(options):
    heading("layer", "threads", "linalg, ms", "tw.linear, ms", "ratio")
    size = 64 if options.small else 4096
    for element in "f32", "bf16", "i8":
        for m in 1, 256:
            case = layer(element, m, size, size)
            program, (x, w, bias) = tw.compile(case.text), case.arguments
            for threads in options.threads:
                ours = partial(program, x, w, bias, threads=threads)
                theirs = {
                    "tw.linear": partial(
                        tw.linear, x, w, bias=bias, epilogue="silu", threads=threads
                    )
                }
                race(
                    f"{element} {m}x{size}x{size}",
                    threads,
                    case,
                    ours,
                    theirs,
                    LAYER_GOAL,
                    options.rounds,
                )


def iree_call(code, case, threads):
    """Its arguments are on its device beforehand, and its result stays there."""
    import iree.runtime as runtime

    config = runtime.Config("local-sync" if threads == 1 else "local-task")
    context = runtime.SystemContext(config=config)
    context.add_vm_module(runtime.VmModule.copy_buffer(context.instance, code))
    arrays = [runtime.asdevicearray(config.device, each) for each in case.arguments]
    return partial(context.modules.module["main"], *arrays)


def beside_iree(options):
    try:
        import iree.compiler
        import iree.runtime
    except ImportError:
        print("\nIREE was not run: pip install iree-base-compiler iree-base-runtime")
        return
    iree.runtime.flags.parse_flags(f"--task_topology_group_count={max(options.threads)}")
    heading(
        "program", "threads", "ours, ms", *(f"IREE {name}, ms" for name in IREE_VARIANTS), "ratio"
    )
    for name, case in programs(options.small).items():
        program = tw.compile(case.text)
        codes = {
            variant: iree.compiler.compile_str(case.text, extra_args=IREE_FLAGS + flags)
            for variant, flags in IREE_VARIANTS.items()
        }
        for threads in options.threads:
            ours = partial(program, *case.arguments, threads=threads)
            theirs = {variant: iree_call(code, case, threads) for variant, code in codes.items()}
            race(name, threads, case, ours, theirs, IREE_GOAL, options.rounds)


def compile_times(options):
    heading("program", "compiling and a first call, s", "with a filled cache, s")
    for name, case in programs(options.small).items():
        with tempfile.TemporaryDirectory() as folder:
            text, arrays = Path(folder, "program.mlir"), Path(folder, "arrays.npz")
            text.write_text(case.text)
            np.savez(arrays, *case.arguments)
            command = [sys.executable, "-c", FIRST_CALL, text, arrays]
            environment = os.environ | {"XDG_CACHE_HOME": folder}
            cold, warm = (
                float(subprocess.check_output(command, env=environment)) for _ in range(2)
            )
        row(name, f"{cold:.2f}{' SHORT' * (cold >= COMPILE_SECONDS)}", f"{warm:.2f}")


TABLES = {"layer": beside_linear, "iree": beside_iree, "compile": compile_times}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--only", choices=TABLES, action="append")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to see that it runs")
    options = parser.parse_args(arguments)
    options.threads = sorted({1, usable_cpus()})
    for name in options.only or TABLES:
        TABLES[name](options)


if __name__ == "__main__":
    main()
