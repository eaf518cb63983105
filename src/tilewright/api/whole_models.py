"""What quantizing a checkpoint and quantizing a model share."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from tilewright.errors import Error


def is_hub_name(source: Path) -> bool:
    """`owner/name`, where no folder here has the owner's name."""
    is_spelt_so = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source.as_posix())
    return bool(is_spelt_so) and source.suffix != ".gguf" and not source.parent.exists()


def require(*packages: str) -> None:
    if missing := [name for name in packages if find_spec(name) is None]:
        raise Error(
            f"whole models need {' and '.join(missing)}: install Tilewright's `models` extra"
        )


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a glob matches the name, or a run of its dotted parts."""
    return any(fnmatchcase(f".{name}.", f"*.{pattern}.*") for pattern in patterns)


def first_few(names: Collection[str]) -> str:
    more = f" and {len(names) - 4} more" if len(names) > 4 else ""
    return ", ".join(map(repr, islice(names, 4))) + more


def progress_bar() -> Progress:
    """Drawn on standard error if somebody is looking at it, and then erased."""
    console = Console(stderr=True)
    return Progress(
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (console.is_terminal or console.is_jupyter),
    )
