"""Running AArch64 objects under QEMU, with every buffer against a page that cannot be touched."""

import mmap
import resource
import struct
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from support import oracles
from support.guarded import FILLER, junk

# From 10.2 on. Older ones lack SME2, or compute the 4-way integer products wrongly.
QEMU = "qemu-execve-aarch64"
_INTEGER, _FLOAT, _INPUT, _OUTPUT = range(4)


class Crash(AssertionError):
    """The program ended on a signal, or its harness failed."""


@cache
def compile_c(source):
    """The object of a C file that needs no library."""
    with TemporaryDirectory() as folder:
        output = Path(folder, "c.o")
        flags = "--target=aarch64-linux-gnu", "-ffreestanding", "-O1", "-Wall", "-Werror"
        oracles.run("clang-22", *flags, "-c", "-xc", "-", "-o", output, stdin=source)
        return output.read_bytes()


class Executable:
    """Objects, linked with no library to a harness that calls the function `entry`."""

    def __init__(self, *objects, entry):
        self._folder = TemporaryDirectory()
        self.path = Path(self._folder.name, "program")
        harness = compile_c(Path(__file__).with_name("qemu_harness.c").read_text())
        files = [self.path.with_name(f"{i}.o") for i in range(len(objects) + 1)]
        for file, content in zip(files, (harness, *objects), strict=True):
            file.write_bytes(content)
        alias = [] if entry == "entry" else [f"--defsym=entry={entry}"]
        oracles.run("ld.lld-22", "--threads=1", *alias, *files, "-o", self.path)

    def __call__(self, *arguments, vector_bits=512, at_end=True, returns=None):
        """Arrays go as pointers, and those that are writable are changed in place.

        Each ends at a guard page, or else starts at one. Other arguments are integers, or NumPy
        floats. `returns` is the dtype of the result, if there is one.
        """
        request, outputs = [struct.pack("<q", len(arguments))], []
        for argument in arguments:
            if isinstance(argument, np.ndarray):
                spare = -argument.nbytes % mmap.PAGESIZE
                start, kind = spare * at_end, _OUTPUT if argument.flags.writeable else _INPUT
                request.append(struct.pack("<3q", kind, start, argument.nbytes + spare))
                request += [_filler(start), argument.tobytes(), _filler(spare - start)]
                outputs += [(argument, start, spare)] if kind == _OUTPUT else []
            elif isinstance(argument, np.floating):
                request.append(struct.pack("<q8s", _FLOAT, argument.tobytes()))
            else:
                request.append(struct.pack("<2q", _INTEGER, argument))
        reply = self._run(b"".join(request), vector_bits)
        rest = reply[16:]
        for array, start, spare in outputs:
            stop, end = start + array.nbytes, array.nbytes + spare
            assert rest[:start] + rest[stop:end] == _filler(spare), "a write beside a buffer"
            array[...] = np.frombuffer(rest[start:stop], array.dtype).reshape(array.shape)
            rest = rest[end:]
        if returns is None:
            return None
        return np.frombuffer(reply, returns, 1, offset=8 * (np.dtype(returns).kind not in "biu"))[0]

    def _run(self, request, vector_bits):
        # As on Apple's chips, NEON is illegal in streaming mode.
        cpu = f"max,sme_fa64=off,sme-default-vector-length={vector_bits // 8}"
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # or QEMU leaves a core file behind
        command = [oracles.program(QEMU), "-cpu", cpu, self.path]
        result = subprocess.run(command, input=request, capture_output=True, timeout=300)
        if result.returncode:
            raise Crash(f"QEMU exited with {result.returncode}\n{result.stderr.decode()}")
        return result.stdout


class QemuKernel:
    """Like `GuardedKernel`, for the object of a target that is AArch64."""

    def __init__(self, spec, object_file):
        self.spec, self.executable = spec, Executable(object_file, entry=spec.name)

    def __call__(self, inputs, m, n, k, threads=1, **options):
        spec = self.spec
        values = {name: np.broadcast_to(array, array.shape) for name, array in inputs.items()}
        values.update(y=junk(spec.output, m, n), m=m, n=n, k=k, threads=threads)
        for thread in range(threads):
            values.update(thread=thread, workspace=junk(spec.workspace, spec.workspace_elements))
            self.executable(*(values[each.name] for each in spec.arguments()), **options)
        return values["y"]


def _filler(size):
    return bytes([FILLER]) * size
