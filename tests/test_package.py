import inspect
import re
import shlex
import subprocess
import sys

import pytest

import tilewright as tw
import tilewright.torch

from support.oracles import ROOT, program, run

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
REFERENCE = [page for page in PAGES if page.parent.name != "guides"]
API = (ROOT / "docs/api.md").read_text()


def python_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def test_every_public_name_exists():
    assert all(hasattr(tw, name) for name in tw.__all__)
    assert not hasattr(tw, "no_such_name")


def test_quantizing_loads_no_compiler():
    program = "import sys, tilewright; tilewright.quantize([[1.0]], 'mxfp4'); print(*sys.modules)"
    assert not {"xdsl", "llvmlite"} & set(run(sys.executable, "-c", program).split())


@pytest.mark.parametrize("page", [*filter(python_examples, REFERENCE)], ids=lambda page: page.name)
def test_python_examples_run(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(python_examples(page)), {})


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\](?:\(|: )([\w./-]*)(?:#([\w-]+))?(?:\)|$)", page.read_text(), re.M)
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_paths_that_a_page_names_exist(page):
    """A path starts at the repository or the package. A bare file name may lie anywhere in them."""
    text = re.sub(r"\]\(.*?\)", "]", page.read_text())  # links have their own test
    files = re.findall(r"(?<![\w./*-])[\w*][\w/*]*\.py\b", text)
    folders = re.findall(r"`(\w[\w/*]*/)`", text)
    others = re.findall(r"\b(?:src|tests|examples|benchmarks|docs)/[\w/*-]+\.\w+", text)
    for path in files + folders + others:
        tops = ["src", "tests", "examples", "benchmarks"]
        places = ["", "src/tilewright/"] if "/" in path else [f"{top}/**/" for top in tops]
        assert any(any(ROOT.glob(place + path)) for place in places), path


def as_indexed(name, value):
    """A function's signature without its types, or just the name of anything else."""
    if not inspect.isfunction(inspect.unwrap(value)):
        return name
    parameters = inspect.signature(value).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    return name + str(bare).replace("'", '"')


def test_the_index_has_every_public_name_and_command_and_no_other(command):
    indexed = re.findall(r"^\| \[`(.*?)`\]", API, re.MULTILINE)
    names = [as_indexed(n, getattr(m, n)) for m in (tw, tilewright.torch) for n in m.__all__]
    assert sorted(e for e in indexed if not e.startswith("tilewright")) == sorted(names)

    commands = re.findall(r"^  (\w+)", command("--help")[1].partition("Commands:")[2], re.M)
    assert [e.split()[1] for e in indexed if e.startswith("tilewright ")] == commands
    assert any(e.startswith("tilewright-opt ") for e in indexed)


def test_the_readmes_commands_run_on_the_files_that_it_saves(command):
    exec("\n".join(python_examples(PAGES[0])), {})
    lines = re.findall(r"^tilewright (.*)", PAGES[0].read_text(), re.MULTILINE)
    lines = [line for line in lines if "HuggingFaceTB/" not in line]  # `make example` downloads it
    assert len(lines) == 4
    for line in lines:
        status, _, error = command(*shlex.split(line))
        assert (status, error) == (0, "")


def commands_that_need_no_file(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return re.findall(r"^tilewright ((?:kernel|layout)\b.*)", "".join(blocks), re.MULTILINE)


@pytest.mark.parametrize(
    "line", [c for page in REFERENCE[1:] for c in commands_that_need_no_file(page)]
)
def test_the_docs_commands_run(command, line):
    if "hsaco" in line:
        program("ld.lld-22")
    status, _, error = command(*shlex.split(line, comments=True))
    assert (status, error) == (0, "")


# The guide that downloads a model is run by `make example`.
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("guide", "needs"), [("write-a-kernel", ["cc", "ld.lld-22"]), ("check-a-pass", ["mlir-opt-22"])]
)
def test_a_guide_prints_what_it_shows(guide, needs):
    for name in needs:
        program(name)
    run(sys.executable, ROOT / "examples/follow_guide.py", ROOT / f"docs/guides/{guide}.md")


@pytest.mark.parametrize(
    ("step", "status"),
    [
        ("```console\n$ echo KL '~0.100'\nKL ~0.105\n```\n", 0),
        ("```console\n$ echo KL '~0.100'\nKL ~0.150\n```\n", 1),
        ("```console\n$ echo 0.100\n0.105\n```\n", 1),
        ("```python\nprint(1)\n```\n\n```text\n2\n```\n", 1),
        ("no steps", 1),
    ],
)
def test_a_guide_that_shows_something_else_fails(step, status, tmp_path):
    (tmp_path / "guide.md").write_text(step)
    follow = [sys.executable, ROOT / "examples/follow_guide.py", tmp_path / "guide.md"]
    assert subprocess.run(follow, capture_output=True).returncode == status
