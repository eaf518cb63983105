"""The table's ratios as an SVG bar chart. It is for users, so it shows no goals."""

from collections.abc import Sequence
from math import ceil

from tilewright.cli.svg import add, as_text, new_picture

from peers.table import Row

# In pixels.
_WIDTH, _LEFT, _TOP, _PITCH = 900, 16, 92, 28
_SHAPES_AT, _BARS_AT, _BARS_END, _PEERS_AT = 228, 352, 660, 706

_TITLE = "The peer's time over Tilewright's, on one thread"
_NOTE = "Of several formats, the slowest is shown; of several peers, the fastest."
_STYLE = """
text { font: 12px Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 17px }
.title, .bold { font-weight: bold }
.faint { fill: #656d76 }
.tick { fill: #d0d7de }
.faster { fill: #2b7bba }
.slower { fill: #d9822b }
"""


def chart(rows: Sequence[Row], machine: str) -> str:
    """A bar for each family of formats and each shape."""
    slowest: dict[object, tuple[float, Row]] = {}
    for row in rows:
        key = row.goal.family, row.goal.activations, row.goal.shape
        if row.ratio is not None and (key not in slowest or row.ratio < slowest[key][0]):
            slowest[key] = row.ratio, row
    most = ceil(max((ratio for ratio, _ in slowest.values()), default=1))
    bottom, root = _TOP + _PITCH * len(slowest), new_picture(_TITLE, _STYLE)

    def across(ratio: float) -> float:
        return round(_BARS_AT + (_BARS_END - _BARS_AT) * ratio / most, 1)

    def text(x: float, y: float, words: str, style: str = "plain") -> None:
        add(root, "text", words, x=x, y=y, class_=style)

    def box(x: float, y: float, width: float, height: float, style: str) -> None:
        add(root, "rect", x=x, y=y, width=width, height=height, class_=style)

    text(_LEFT, 28, _TITLE, "title")
    text(_LEFT, 48, f"{machine}. Orange is slower than the peer.", "faint")
    headings = {_LEFT: "weights × activations", _SHAPES_AT: "M × N × K", _PEERS_AT: "peer"}
    for x, heading in headings.items():
        text(x, _TOP - 10, heading, "bold")
    for tick in range(0, most + 1, ceil(most / 8)):
        box(across(tick), _TOP, 1, bottom - _TOP, "tick")
        text(across(tick) - 6, _TOP - 10, f"{tick}×", "faint")
    for index, (ratio, row) in enumerate(slowest.values()):
        goal, y = row.goal, _TOP + _PITCH * index
        assert row.peer is not None
        label = f"{ratio:.2f}×" if row.ours.is_right and row.peer.is_right else "WRONG"
        text(_LEFT, y + 18, f"{goal.family} × {goal.activations}")
        text(_SHAPES_AT, y + 18, "×".join(map(str, goal.shape)), "faint")
        box(_BARS_AT, y + 6, across(ratio) - _BARS_AT, 16, "faster" if ratio >= 1 else "slower")
        text(across(ratio) + 6, y + 18, label, "bold")
        text(_PEERS_AT, y + 18, row.peer.name, "faint")
    text(_LEFT, bottom + 20, _NOTE, "faint")
    return as_text(root, _WIDTH, bottom + 34)
