import csv
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tilewright.cli.layout import choosing, svg, terminal
from tilewright.cli.layout.places import DRAWN, matrices_of, type_name
from tilewright.isa.catalog import INSTRUCTIONS

from support.oracles import ROOT, shared

SCALED = "v_mfma_scale_f32_16x16x128_f8f6f4"
MMA = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
WGMMA = "wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16"
NVFP4 = (
    "mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X"
    ".f32.e2m1.e2m1.f32.ue4m3"
)
MIXED = (
    "mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X"
    ".f32.e2m1.e3m2.f32.ue8m0"
)
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture
def layout(command):
    def run(*arguments):
        status, out, error = command("layout", *arguments)
        assert (status, error) == (0, "")
        return out

    return run


def test_the_list_has_every_instruction_with_its_evidence(layout):
    listed = {tuple(re.split(r"  +", line)) for line in layout().splitlines()[1:]}
    assert listed == {(r.name, " ".join(r.chips), r.evidence.value) for r in INSTRUCTIONS}
    assert ("vpdpbusd", "avx512vnni", "real hardware") in listed
    assert {*map(tuple, csv.reader(layout("--format", "csv").splitlines()[1:]))} == listed


def test_answers_equal_the_tables_of_amds_calculator(layout):
    for path in sorted(shared("amd-layouts").glob("*.csv")):
        name, matrix, _ = path.name.split(".")
        header, *rows = filter(None, csv.reader(path.read_text().splitlines()))
        wanted = [
            [element.replace("][", ","), "lane", "17", bits.replace(".", "")]
            for element, bits in zip(rows[17][1:], header[1:], strict=True)
        ]
        found = layout(name, "--lane", 17, "--element", matrix).splitlines()[4:]
        assert [line.split() for line in found] == wanted


@pytest.mark.parametrize(
    ("name", "types", "element", "answer"),
    [
        (SCALED, "fp4", "A[3,40]", "A[3,40]  lane 19  v1[3:0]"),
        (SCALED, "e4m3,fp4", "a[3][72]", "A[3,72]  lane 3  v6[7:0]"),
        (SCALED, "e4m3,mxfp6_e3m2", "B[37, 3]", "B[37,3]  lane 19  v0[31:30] v1[3:0]"),
        (SCALED, "f8E4M3FN,f4E2M1FN", "B[40,3]", "B[40,3]  lane 19  v1[3:0]"),
        ("v_mfma_f32_16x16x32_fp8_fp8", "f8E4M3FNUZ", "A[1,9]", "A[1,9]  lane 17  v0[15:8]"),
        (SCALED, "fp4", "scale_b[2,5]", "scaleB[2,5]  lane 37  v0[7:0]"),
        (SCALED.upper(), "bf8", "C[6,2]", "D[6,2]  lane 18  v2"),
        (MMA, "f16", "A[9,11]", "A[9,11]  lane 5  r3[31:16]"),
        ("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64", "f64", "D[1,3]", "D[1,3]  lane 5  r1"),
        (WGMMA, "bf16", "A[57,11]", "A[57,11]  lane 101  r3[31:16]"),
        (WGMMA, "bf16", "D[17,26]", "D[17,26]  lane 37  r12"),
        (NVFP4, "fp4", "A[9,43]", "A[9,43]  lane 5  r3[15:12]"),
        (NVFP4, "fp4", "scaleA[9,2]", "scaleA[9,2]  lane 5  r0[23:16]"),
        (NVFP4.lower(), "fp4", "scaleB[3,7]", "scaleB[3,7]  lane 28  r0[31:24]"),
        (MIXED, "fp4,bf6", "A[9,21]", "A[9,21]  lane 5  r3[13:10]"),
        (MIXED, "fp4,bf6", "B[21,1]", "B[21,1]  lane 5  r1[13:8]"),
    ],
)
def test_where_an_element_is(layout, name, types, element, answer):
    assert layout(name, "--types", types, "--element", element).splitlines()[-1] == answer


@pytest.mark.exhaustive
def test_every_record_can_be_named_and_shown():
    seen = set()
    for record in DRAWN:
        types = ",".join(type_name(record, role) for role in "ab")
        assert choosing.instruction(record.name, types) is record
        if (layouts := tuple(record.layouts.values())) in seen:
            continue
        seen.add(layouts)
        matrices = list(matrices_of(record))
        for matrix in matrices:  # the columns' headings hold for every line
            assert len({tuple(map(len, runs)) for runs in matrix.lines()}) == 1
        cells = re.findall(r"L\d+ [vr]\S+", terminal.tables(record, matrices, may_colour=False))
        picture = ElementTree.fromstring(svg.picture(record, matrices, []))
        assert [each.text for each in picture.findall(".//*[@class='cell']")] == cells[1:]


def test_a_table_shows_the_two_runs_of_fp8(layout):
    *_, spans, first = layout(SCALED, "--element", "A").splitlines()[:9]
    assert spans.split()[1:6] == ["0-15", "16-31", "32-47", "48-63", "64-79"]
    assert re.findall(r"L\d+ \S+", first)[::4] == ["L0 v0-v3", "L0 v4-v7"]


def test_padded_elements_fill_whole_registers_and_each_scale_is_shown_once(layout):
    text = layout(MIXED)
    assert "A takes bits [5:2] of a byte" in text and "B takes bits [5:0] of a byte" in text
    assert re.search(r"^ +0 L0 r0 +L1 r0 +L2 r0 +L3 r0 +L0 r2 ", text, re.MULTILINE)
    rows = csv.DictReader(layout(MIXED, "--element", "scaleA", "--format", "csv").splitlines())
    assert [int(row["lane"]) for row in rows] == [lane for lane in range(32) if lane % 4 < 2]


def test_wgmma_says_where_b_is(layout):
    text = layout(WGMMA)
    assert "128 lanes" in text and "B has no lanes: a descriptor finds it in shared memory" in text
    assert re.findall(r"^(\w[\w ]*)\[", text, re.MULTILINE) == ["A", "C and D"]


def test_a_picture_is_wide_enough_for_its_labels(layout):
    picture = ElementTree.fromstring(layout(WGMMA.replace("n32", "n256"), "--format", "svg"))
    runs, cells = (picture.findall(f".//*[@class='{name}']") for name in ("run", "cell"))
    for run, cell in zip(runs, cells, strict=True):
        assert float(run.get("width")) > 6 * len(cell.text)  # a letter of 10 px is 6 wide


def test_only_a_terminal_gets_colours(layout, monkeypatch):
    assert "\x1b" not in layout(MMA)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[30;48;" in layout(MMA)
    layout(MMA, "-o", "table.txt")
    assert "\x1b" not in Path("table.txt").read_text()


def test_csv_has_each_element_once(layout):
    layout(SCALED, "--types", "fp6,fp4", "-o", "all.CSV")
    rows = list(csv.DictReader(Path("all.CSV").read_text().splitlines()))
    elements = {(row["matrix"], row["row"], row["column"]) for row in rows}
    assert len(rows) == len(elements) == 2 * 16 * (128 + 4) + 16 * 16
    asked = layout(SCALED, "--types", "fp6", "--element", "A[3,37]", "--format", "csv")
    assert asked == "matrix,row,column,lane,register,first_bit,bits\nA,3,37,19,0,30,6\n"


def test_a_picture_frames_what_was_asked(layout):
    picture = ElementTree.fromstring(layout(MMA, "--lane", 17, "--format", "svg"))
    assert len(picture.findall(f".//{SVG}rect[@class='asked']")) == 4 + 2 + 2  # runs of A, B and D


def test_the_docs_show_what_the_command_gives(layout):
    assert (
        layout(SCALED, "--types", "fp4,fp8", "--format", "svg")
        == (ROOT / "docs/layout.svg").read_text()
    )
    page = (ROOT / "docs/layout.md").read_text()
    examples = re.findall(r"\$ tilewright layout (.*)\n\.\.\.\n([^`]*)", page)
    assert examples
    for arguments, ending in examples:
        assert layout(*shlex.split(arguments)).endswith(ending)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("v_mfma_f32_16x16x16f16", "did you mean v_mfma_f32_16x16x16_f16,"),
        ("smopa", "has no lanes to show: 32-bit word i"),
        ("VPDPBUSD", "vpdpbusd has no lanes to show: each element of its result"),
        ("wmma", "did you mean v_wmma_"),
        ("'[bold]?'", "`tilewright layout` lists them"),
        (f"{SCALED} --types f16", "choose one or two of e4m3, e5m2, e2m3, e3m2, e2m1"),
        ("v_mfma_f32_16x16x32_fp8_bf8 --types f16", "choose from e4m3fnuz,e5m2fnuz e4m3,e5m2"),
        (f"{MMA} --element scaleA", "unknown matrix 'scaleA': choose from A, B, C, D"),
        (f"{WGMMA} --element b[0,0]", "B has no lanes to show: a descriptor finds it in shared"),
        (f"{WGMMA} --lane 128", "the lanes are 0 to 127"),
        ("scale_vec::4X", f"did you mean {NVFP4}?"),
        (f"{MMA} --element A[16,0]", "there is no A[16,0]: A is 16×16"),
        (f"{MMA} --element A[-1,0]", "an element is written A[3,40]"),
        (f"{MMA} --lane 32", "the lanes are 0 to 31"),
        (f"{MMA} --lane 3 --element A[0,0]", "not both"),
        (f"{MMA} --format png", "choose from table, csv, svg"),
        (f"{MMA} -o picture.png", "cannot tell what to write"),
        ("-o all.svg", "name an instruction"),
    ],
)
def test_bad_input(command, arguments, message):
    status, out, error = command("layout", *shlex.split(arguments))
    assert (status, out) == (2, "")
    assert message in error
    assert not list(Path().iterdir())
