"""An AMDGCN object file as a code object that HIP loads."""

import os
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from tilewright.errors import Error

# Debian's names carry a version. ROCm's own linker is not on the path.
_LINKERS = ("ld.lld-22", "ld.lld", *(f"ld.lld-{version}" for version in range(30, 18, -1)))


def link(code: bytes) -> bytes:
    in_rocm = f"{os.environ.get('ROCM_PATH', '/opt/rocm')}/llvm/bin/ld.lld"
    linker = next(filter(None, map(shutil.which, (*_LINKERS, in_rocm))), None)
    if linker is None:
        raise Error("an hsaco needs LLVM's linker, ld.lld: install it, or emit obj")
    try:
        with TemporaryDirectory() as folder:
            source, result = Path(folder, "kernel.o"), Path(folder, "kernel.hsaco")
            source.write_bytes(code)
            command = [linker, "-shared", "--no-undefined", str(source), "-o", str(result)]
            subprocess.run(command, capture_output=True, check=True)
            return result.read_bytes()
    except subprocess.CalledProcessError as error:
        raise Error(f"{linker} failed: {error.stderr.decode(errors='replace').strip()}") from None
    except OSError as error:
        how = f"with {linker}" if error.filename == linker else "in the temporary folder"
        raise Error(f"cannot link {how}: {error.strerror}") from None
