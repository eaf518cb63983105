import csv
import re
from itertools import product

import numpy as np

from tilewright.isa.amd import matrix_cores as amd
from tilewright.isa.instruction import Evidence

from support.amd_layouts import places
from support.oracles import shared

ROLES = {"A": "a", "B": "b", "D": "c"}


def table_of(record, matrix):
    """As AMD's calculator prints it."""
    layout = record.layouts[ROLES[matrix]]
    bits = 8 * getattr(record, ROLES[matrix]).element.itemsize
    starts = (divmod(bits * i, 32) for i in range(layout.count))
    header = [f"v{v}" if bits == 32 else f"v{v}.[{low + bits - 1}:{low}]" for v, low in starts]
    cells = np.stack([layout.rows, layout.columns], axis=-1).tolist()
    rows = [[str(lane), *(f"{matrix}[{r}][{c}]" for r, c in row)] for lane, row in enumerate(cells)]
    return [["lane", *header], *rows]


def calculator_tables():
    paths = sorted(shared("amd-layouts").glob("*.csv"))
    assert paths
    for path in paths:
        name, matrix, _ = path.name.split(".")
        yield name, matrix, [row for row in csv.reader(path.read_text().splitlines()) if row]


def test_layouts_equal_every_table_of_amds_calculator():
    for name, matrix, table in calculator_tables():
        records = [record for record in amd.MFMA if record.name == name]
        assert records, name
        for record in records:
            assert table_of(record, matrix) == table, (name, matrix)


def test_a_record_that_claims_a_table_has_one_for_its_shape_and_width():
    tables = [table for _, _, table in calculator_tables()]
    claiming = [each for each in amd.INSTRUCTIONS if each.evidence is Evidence.VENDOR_TABLE]
    assert len(claiming) == 14
    for record, matrix in product(claiming, ROLES):
        assert table_of(record, matrix) in tables, (record.name, matrix)


def test_layouts_equal_the_formulas_of_amds_sources():
    for record in amd.INSTRUCTIONS:
        for role, layout in record.layouts.items():
            found = layout.lane, layout.position
            assert np.array_equal(found, places(record, role)), (record.name, role)


def test_records_are_distinct_and_labelled():
    keys = {(each.name, each.a.element, each.b.element) for each in amd.INSTRUCTIONS}
    assert len(keys) == len(amd.INSTRUCTIONS)
    for record in amd.INSTRUCTIONS:
        assert re.search(r"_(\d+)x(\d+)x(\d+)_", record.name).groups() == (*map(str, record.shape),)
        assert record.source
        assert record.chips
