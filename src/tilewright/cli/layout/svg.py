"""Layouts as a picture: a band for each of A, B and D, with scales beside their matrix."""

from collections.abc import Collection, Sequence
from math import ceil
from xml.etree.ElementTree import Element

from tilewright.cli.layout.places import Matrix, Place, colour, heading, legend
from tilewright.cli.svg import add, as_text, new_picture
from tilewright.isa.instruction import Instruction

# In pixels.
_MARGIN, _LINE, _ROW, _LABELS = 16, 18, 16, 24
_MATRIX_WIDTH, _SCALES_WIDTH = 640, 304  # at least
_LETTER, _TITLE_LETTER = 6.5, 9.1

_STYLE = """
text { font: 10px 'DejaVu Sans Mono', Menlo, Consolas, monospace; fill: #111 }
.title { font-size: 15px; font-weight: bold }
.note { font-size: 11px; fill: #444 }
.caption { font-size: 11px; font-weight: bold }
.cell { text-anchor: middle }
.row { text-anchor: end }
.row, .column { fill: #555 }
.run { stroke: #555; stroke-width: 0.6 }
.ticks { stroke: #555; stroke-width: 0.5 }
.asked { fill: none; stroke: #000; stroke-width: 2 }
"""


def picture(record: Instruction, matrices: Sequence[Matrix], places: Sequence[Place]) -> str:
    """Where `places` are only some of the elements, they stand out."""
    is_all = len(places) == sum(len(matrix.places) for matrix in matrices)
    asked = set() if is_all else set(places)
    root = new_picture(record.name, _STYLE)

    top = bottom = _MARGIN
    ticks = "Short ticks divide elements, and long ones registers."
    for number, line in enumerate([*heading(record), *legend(record), ticks]):
        bottom += _LINE
        add(root, "text", line, x=_MARGIN, y=bottom - 4, class_="note" if number else "title")
    left, right = _MARGIN, _MARGIN + ceil(_TITLE_LETTER * len(record.name))
    for matrix in matrices:
        is_scales = matrix.name.startswith("scale")
        if not is_scales or len(matrices) == 1:
            left, top = _MARGIN, bottom + _LINE
        band = add(root, "g", transform=f"translate({left + _LABELS} {top + 2 * _LINE})")
        width = max(_SCALES_WIDTH if is_scales else _MATRIX_WIDTH, _width_of_labels(matrix))
        bottom = top + 2 * _LINE + _draw(band, matrix, width, record.lanes, asked)
        left += 2 * _LABELS + width
        right = max(right, left, _MARGIN + 2 * _LABELS + _MATRIX_WIDTH)

    return as_text(root, right + _LABELS, bottom + _MARGIN)


def _width_of_labels(matrix: Matrix) -> int:
    lines = matrix.lines()
    longest = max(len(matrix.cell(run)) for runs in lines for run in runs)
    return ceil(_LETTER * longest * len(lines[0]))


def _draw(band: Element, matrix: Matrix, width: int, lanes: int, asked: Collection[Place]) -> int:
    """Gives the height."""
    lines = matrix.lines()
    step = width / sum(map(len, lines[0]))
    add(band, "text", matrix.caption(), x=-_LABELS, y=-_LINE - 4, class_="caption")
    ticks, frames = [], []
    for number, runs in enumerate(lines):
        y, start = number * _ROW, 0
        add(band, "text", str(number), x=-4, y=y + _ROW - 4, class_="row")
        for run in runs:
            x, size, lane = start * step, len(run) * step, run[0].lane
            wanted = [index for index, place in enumerate(run) if place in asked]
            fill = colour(lane, lanes) if wanted or not asked else "#f3f3f3"
            add(band, "rect", x=x, y=y, width=size, height=_ROW, fill=fill, class_="run")
            add(band, "text", matrix.cell(run), x=x + size / 2, y=y + _ROW - 5.5, class_="cell")
            if number == 0:
                add(band, "text", str(start), x=x, y=-4, class_="column")
            for index, place in enumerate(run[1:], 1):
                length = 4 if place.first_bit == matrix.places[0].first_bit else 2
                ticks.append(f"M{x + index * step:g} {y + _ROW}v-{length}")
            if wanted:
                frames.append((x + wanted[0] * step, y, len(wanted) * step))
            start += len(run)
    add(band, "path", d="".join(ticks), class_="ticks")
    for x, y, size in frames:
        add(band, "rect", x=x, y=y, width=size, height=_ROW, class_="asked")
    return len(lines) * _ROW
