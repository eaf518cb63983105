"""The table as an SVG bar chart."""

from collections.abc import Sequence
from html import escape
from math import ceil

from peers.table import Row

_WIDTH, _TOP, _PITCH = 900, 92, 28
_SHAPES_AT, _BARS_AT, _BARS_END, _PEERS_AT = 228, 352, 660, 706
_MET, _SHORT, _INK, _FAINT = "#2b7bba", "#d9822b", "#1f2328", "#656d76"


def chart(rows: Sequence[Row], machine: str) -> str:
    """A bar for each goal. Where several formats share one, it shows the slowest."""
    slowest: dict[object, tuple[float, Row]] = {}
    for row in rows:
        key = row.goal.family, row.goal.activations, row.goal.shape
        if row.ratio is not None and (key not in slowest or row.ratio < slowest[key][0]):
            slowest[key] = row.ratio, row
    most = ceil(max((max(r, row.goal.at_least) for r, row in slowest.values()), default=1))
    bottom = _TOP + _PITCH * len(slowest)

    def across(ratio: float) -> float:
        return round(_BARS_AT + (_BARS_END - _BARS_AT) * ratio / most, 1)

    shapes = [
        _text(16, 28, "The peer's time over Tilewright's, on one thread", size=17, bold=True),
        _text(16, 48, f"{machine}. A black mark is the goal; orange falls short of it.", _FAINT),
    ]
    headings = {16: "weights × activations", _SHAPES_AT: "M × N × K", _PEERS_AT: "peer"}
    shapes += [_text(x, _TOP - 10, heading, bold=True) for x, heading in headings.items()]
    for tick in range(0, most + 1, ceil(most / 8)):
        shapes.append(_box(across(tick), _TOP, 1, bottom - _TOP, "#d0d7de"))
        shapes.append(_text(across(tick) - 6, _TOP - 10, f"{tick}×", _FAINT))
    for index, (ratio, row) in enumerate(slowest.values()):
        goal, y = row.goal, _TOP + _PITCH * index
        assert row.peer is not None
        label = f"{ratio:.2f}×" if row.ours.is_right and row.peer.is_right else "WRONG"
        shapes += [
            _text(16, y + 18, f"{goal.family} × {goal.activations}"),
            _text(_SHAPES_AT, y + 18, "×".join(map(str, goal.shape)), _FAINT),
            _box(_BARS_AT, y + 6, across(ratio) - _BARS_AT, 16, _MET if row.is_met else _SHORT),
            _box(across(goal.at_least) - 1, y + 3, 2, 22, _INK),
            _text(across(max(ratio, goal.at_least)) + 6, y + 18, label, bold=True),
            _text(_PEERS_AT, y + 18, row.peer.name, _FAINT),
        ]
    note = "Of several formats, the slowest is shown; of several peers, the fastest."
    shapes.append(_text(16, bottom + 20, note, _FAINT))
    height = bottom + 34
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
            f'width="{_WIDTH}" height="{height}" font-family="Helvetica, Arial, sans-serif">',
            _box(0, 0, _WIDTH, height, "#ffffff"),
            *shapes,
            "</svg>\n",
        ]
    )


def _text(
    x: float, y: float, text: str, color: str = _INK, *, size: int = 12, bold: bool = False
) -> str:
    style = f'fill="{color}" font-size="{size}"' + ' font-weight="bold"' * bold
    return f'<text x="{x:g}" y="{y:g}" {style}>{escape(text)}</text>'


def _box(x: float, y: float, width: float, height: float, color: str) -> str:
    return f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{color}"/>'
