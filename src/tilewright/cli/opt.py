"""The `tilewright-opt` command."""

import sys
from pathlib import Path

from tilewright.dialects.parsing import parse
from tilewright.dialects.printing import to_text
from tilewright.errors import Error
from tilewright.transforms.catalog import PASSES, pass_factory


def main() -> None:
    files = [argument for argument in sys.argv[1:] if not argument.startswith("-")]
    flags = [argument.lstrip("-") for argument in sys.argv[1:] if argument.startswith("-")]
    try:
        text = Path(files[0]).read_text() if files else sys.stdin.read()
        module = parse(text, allow_unregistered="allow-unregistered-dialect" in flags)
        for name, _, options in (flag.partition("=") for flag in flags):
            if name in PASSES:
                values = dict(option.split("=") for option in options.split())
                pass_factory(name)(**values).run(module, lambda op, reason: None)
        print(to_text(module))
    except Error as error:
        sys.exit(f"error: {error}")
