"""`-verify-diagnostics`: comments such as `// expected-error@+1 {{text}}` against what was said."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilewright.ir.diagnostics import Diagnostic, LocatedError, Position, Source

_COMMENT = re.compile(
    r"expected-(?P<severity>error|warning|remark|note)(?P<is_regex>-re)? *"
    r"(?:@(?P<where>[+-]\d{1,9}|above|below|unknown))? *\{\{(?P<text>.*)\}\}"
)


@dataclass(frozen=True, eq=False)
class _Expectation:
    severity: str
    text: str
    pattern: re.Pattern[str]
    comment: Position


def mismatches(source: Source, said: Sequence[Diagnostic], *, strict: bool) -> list[Diagnostic]:
    """An error for each expectation that isn't met and, if strict, for all else that was said."""
    by_line: dict[int | None, list[_Expectation]] = {}
    for line, expectation in _expectations(source):
        by_line.setdefault(line, []).append(expectation)
    errors, met = [], set()
    for each in [*said, *(each.note for each in said if each.note)]:
        line = each.position.line if each.position else None
        matches = [
            expectation
            for expectation in by_line.get(line, [])
            if expectation.severity == each.severity and expectation.pattern.search(each.message)
        ]
        met.update([match for match in matches if match not in met][:1])
        if strict and not matches:
            message = f"unexpected {each.severity}: {each.message}"
            errors.append(Diagnostic("error", message, each.position))
    return errors + [
        Diagnostic("error", f'expected {e.severity} "{e.text}" was not produced', e.comment)
        for expectations in by_line.values()
        for e in expectations
        if e not in met
    ]


def _expectations(source: Source) -> Iterator[tuple[int | None, _Expectation]]:
    """Each with the line that it is about."""
    comments = [(Position(source, m.start()), m) for m in _COMMENT.finditer(source.text)]
    comment_lines = {position.line for position, _ in comments}
    for position, match in comments:
        where, line = match["where"] or "0", position.line
        if where in ("above", "below"):
            while line in comment_lines:
                line += 1 if where == "below" else -1
        elif where != "unknown":
            line += int(where)
        pattern = _pattern(match["text"], bool(match["is_regex"]), position)
        expectation = _Expectation(match["severity"], match["text"], pattern, position)
        yield None if where == "unknown" else line, expectation


def _pattern(text: str, is_regex: bool, comment: Position) -> re.Pattern[str]:
    """With `-re`, what stands in further double braces is a regular expression."""
    parts = re.split(r"\{\{(.*?)\}\}", text) if is_regex else [text]
    try:
        return re.compile("".join(f"({p})" if i % 2 else re.escape(p) for i, p in enumerate(parts)))
    except re.error as error:
        raise LocatedError(comment, f"invalid regular expression: {error.msg}") from None
