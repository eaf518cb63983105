"""Run each step of a page in docs/guides/, and fail where one prints something else than it shows.

A `console` block holds commands after `$ `, each with its output. A `python` block's output is the
`text` block that follows it. The steps run in an empty folder, with a link to examples/.
"""

import contextlib
import io
import math
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
# Marks a measured figure, which depends a little on the CPU and on Python's version.
FIGURE = re.compile(r"(?<=~)(\d+\.\d+)")


def steps(page: str) -> Iterator[tuple[str, str, str]]:
    """Run them in order, and give each one's source, what the page shows and what was printed."""
    names: dict[str, object] = {}
    for language, source, shown in BLOCK.findall(page):
        if language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(source, names)
            yield source, shown, printed.getvalue()
        elif language == "console":
            for command, output in COMMAND.findall(source):
                yield command, output, subprocess.getoutput(command)


def agree(shown: str, printed: str) -> bool:
    """The text must be equal, and figures within a tenth."""
    ours, theirs = FIGURE.split(shown.strip()), FIGURE.split(printed.strip())
    figures = zip(map(float, ours[1::2]), map(float, theirs[1::2]), strict=True)
    return ours[::2] == theirs[::2] and all(math.isclose(a, b, rel_tol=0.1) for a, b in figures)


def main(path: str) -> int:
    page = Path(path).read_text("utf-8")
    os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    count = failures = 0
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("examples").symlink_to(EXAMPLES)
        for source, shown, printed in steps(page):
            count += 1
            if not agree(shown, printed):
                failures += 1
                print(f"{source}\n-- shows\n{shown}-- but printed\n{printed}\n", file=sys.stderr)
    print(f"{path}: {count - failures} of {count} steps print what it shows")
    return 1 if failures or not count else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
