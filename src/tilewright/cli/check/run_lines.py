"""The passes that a lit file's RUN lines name. Nothing else in those lines reaches the tool."""

import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import Path

from tilewright.cli.sources import SPLIT_MARKER, read_source
from tilewright.errors import Error
from tilewright.ir.diagnostics import Source

_DIRECTIVE = re.compile(r"//\s*(RUN|DEFINE|REDEFINE):((?:.*\\[ \t]*\n.*?\1:)*.*)")
_LONGEST_LINE = 100_000  # characters, once its definitions are filled in
_DRIVER = re.compile(r"(?:.*[-/%])?opt(?:-\d+)?")  # such as mlir-opt
_FLAG = re.compile(r"--?([\w-]+)(?:=(.*))?", re.DOTALL)

_PIPELINE = "pass-pipeline"
_KEPT = re.compile(
    "allow-unregistered-dialect|verify-each|no-implicit-module|mlir-print-op-generic"
)
_DROPPED = re.compile(r"o|mlir-.*|verify-.*|dump-pass-pipeline|output-split-marker|debug.*")
_LIBRARIES = re.compile(r"(?<=transform-library-paths=)%[pS][\w./+-]*(?:,%[pS][\w./+-]*)*")
# Passes that write files or start programs, and options that say where or which.
_UNSAFE = re.compile(
    r"snapshot-op-locations|gpu-module-to-binary|gpu-lower-to-\w+-pipeline|\bsparsifier\b"
    r"|(?:file|filename|paths?|dir|directory|folder|output|dump|log|toolkit|plugins?|cmd-options)"
    r"(?<!transform-library-paths)(?:-to)?\W*="
)


class Unusable(Exception):
    """Why a RUN line or a chunk is left out."""


@dataclass(frozen=True)
class Run:
    stages: tuple[tuple[str, ...], ...]  # the flags of each tool in a pipe
    marker: str | None  # between the file's chunks, if it has any

    def __str__(self) -> str:
        return " | ".join(map(shlex.join, self.stages))


def listed_passes(help: str) -> set[str]:
    """The flags right below the headings `Passes:` and `Pass Pipelines:` in a tool's help."""
    names = set()
    for heading in re.finditer(r"(?m)^( *)Pass(?:es| Pipelines)\b.*:$", help):
        end = (
            rf"(?m)^ {{0,{len(heading[1])}}}(?:-|\S.*:$)"  # a flag or heading that is not below it
        )
        section = re.split(end, help[heading.end() :], maxsplit=1)[0]
        entries = re.findall(r"(?m)^( +)--?([\w-]+)", section)
        names |= {name for indent, name in entries if indent == entries[0][0]}
    return names


def runs_of(source: Source, passes: Collection[str]) -> list[Run | Unusable]:
    """Each once. Lines that run no pass are left out."""
    found: dict[Run | str, Run | Unusable] = {}
    for line in _lines(source.text):
        try:
            for pipe in _pipes(line):
                if run := _run(pipe, Path(source.name).parent, passes):
                    found[run] = run
        except Unusable as reason:
            found[str(reason)] = reason
    return list(found.values()) or [Unusable("no RUN line gives this file to a pass")]


def require_safe_script(text: str) -> None:
    """A transform script can run passes too, and may spell their names with escapes."""
    code = re.sub(r"(?m)^\s*//.*", "", text)
    code = re.sub(r"\\([0-9A-Fa-f]{2})", lambda match: chr(int(match[1], 16)), code)
    if "apply_registered_pass" in code:
        _require_safe(code)


def _require_safe(text: str) -> None:
    if found := _UNSAFE.search(text):
        raise Unusable(f"'{found[0]}' may write files or start programs")


def _lines(text: str) -> Iterator[str]:
    """With continuations joined, and each `%{name}` filled in."""
    defined: dict[str, str] = {}
    for keyword, rest in _DIRECTIVE.findall(text):
        line = re.sub(rf"\\[ \t]*\n.*?{keyword}:", " ", rest)
        if keyword != "RUN":
            name, _, value = line.partition("=")
            defined[name.strip()] = value.strip()
            continue
        for name, value in reversed(defined.items()):  # a later one may use the earlier ones
            if name and len(line) + line.count(name) * len(value) < _LONGEST_LINE:
                line = line.replace(name, value)
        yield line


def _pipes(line: str) -> Iterator[list[list[str]]]:
    """Each as the words of its commands."""
    lexer = shlex.shlex(re.sub(r"\d?>&\d", "", line), posix=True, punctuation_chars="|&;<>")
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError as error:
        raise Unusable(f"a RUN line cannot be split: {str(error).lower()}") from None
    for pipe in _between(words, ("&&", "||", ";", "&")):
        yield _between(pipe, ("|", "|&"))


def _between(words: list[str], separators: Collection[str]) -> list[list[str]]:
    groups = groupby(words, lambda word: word in separators)
    return [list(group) for is_separator, group in groups if not is_separator]


def _run(pipe: list[list[str]], folder: Path, passes: Collection[str]) -> Run | None:
    commands = list(takewhile(lambda words: _DRIVER.fullmatch(words[0]), pipe))
    if not commands or "%s" not in commands[0]:
        return None
    stages, marker = [], None
    for command in commands:
        flags, has_pass = [], False
        for name, value in _flags(command[1:]):
            if name == "split-input-file":
                marker = value or SPLIT_MARKER
            elif _KEPT.fullmatch(name):
                flags.append(f"--{name}" if value is None else f"--{name}={value}")
            elif name == _PIPELINE or name in passes:
                flags.append(_pass_flag(name, value, folder))
                has_pass = True
            elif not _DROPPED.fullmatch(name):
                raise Unusable(f"-{name} is not among the tool's passes")
        if has_pass:
            stages.append(tuple(flags))
    return Run(tuple(stages), marker) if stages else None


def _flags(arguments: list[str]) -> Iterator[tuple[str, str | None]]:
    words = iter(arguments)
    for word in words:
        if word in (">", ">>", "&>"):
            next(words, None)
        elif match := _FLAG.fullmatch(word):
            name = _PIPELINE if match[1] == "p" else match[1]
            is_apart = match[2] is None and name in (_PIPELINE, "o")
            yield name, next(words, "") if is_apart else match[2]
        elif word not in ("%s", "<", "-", "2"):  # the last is from `2>`
            raise Unusable(f"a RUN line also gives the tool '{word}'")


def _pass_flag(name: str, value: str | None, folder: Path) -> str:
    flag = f"--{name}" if value is None else f"--{name}={value}"
    rest = _LIBRARIES.sub("", flag)
    _require_safe(rest)
    if re.search(r"[/\\%\0]|library-paths\W*=[^\s}]", rest):
        raise Unusable(f"an option of -{name} names another file")
    return _LIBRARIES.sub(lambda match: _libraries(match[0], folder), flag)


def _libraries(listed: str, folder: Path) -> str:
    """Files of transform scripts, which the tool only reads."""
    paths = [f"{folder}{each[2:]}" for each in listed.split(",")]
    if re.search(r"""["'{}\\]""", str(folder)):
        raise Unusable("the name of this folder cannot be written in a pass option")
    for path in paths:
        if not Path(path).is_file():
            raise Unusable(f"its library {path} is no file")
        try:
            require_safe_script(read_source(path).text)
        except Error as error:
            raise Unusable(str(error)) from None
    return ",".join(f'"{path}"' for path in paths)
