"""`benchmarks/compare.py`, on tiny shapes. Peers that are not installed are skipped."""

import json
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

import compare
from peers import contender, cpu, figures, ggml, table
from peers.contender import Data, Unavailable
from support.oracles import ROOT, run


@pytest.fixture(autouse=True)
def tiny(monkeypatch):
    monkeypatch.setattr(table, "SIZE", 128)
    monkeypatch.setattr(contender, "TURN_SECONDS", 0)
    monkeypatch.setattr(figures, "SWEEP", (1, 2, 9))


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (compare.main([*map(str, arguments)]), *capsys.readouterr())


def bench(command, *only):
    filters = [word for text in only for word in ("--only", text)]
    status, output, _ = command("--rounds", 2, "--json", "b.json", "--chart", "b.svg", *filters)
    texts = list(ElementTree.parse("b.svg").getroot().itertext())
    return status, output, json.loads(Path("b.json").read_text()), texts


@pytest.mark.parametrize("name", cpu.PEERS)
def test_a_peer_is_right_after_a_call_and_wrong_on_other_data(name):
    try:
        peer = cpu.PEERS[name](Data(48, 256), 5)
    except Unavailable as why:
        pytest.skip(str(why))
    peer.call()
    assert peer.is_right(peer.error())
    assert not peer.is_right(replace(peer, x=peer.x[::-1]).error())


@pytest.mark.skipif(not find_spec("llama_cpp"), reason="llama-cpp-python is not installed")
def test_ggml_that_does_not_repack_is_not_timed(monkeypatch):
    with pytest.raises(Unavailable, match="no such kernel"):
        ggml.mxfp4(Data(9, 32), 1)
    monkeypatch.setattr(ggml, "_repacking_buffer_type", ggml.library().backend_cpu_buffer_type)
    with pytest.raises(Unavailable, match="did not repack"):
        ggml.mxfp4(Data(16, 32), 1)


@pytest.mark.skipif(not find_spec("llama_cpp"), reason="llama-cpp-python is not installed")
def test_ggml_that_lacks_a_feature_of_the_cpu_is_not_timed(monkeypatch):
    machine = SimpleNamespace(features="+avx512vnni,+dotprod")  # which no build has together
    monkeypatch.setattr(ggml, "host", lambda: SimpleNamespace(machine=machine))
    with pytest.raises(Unavailable, match=r"built without (AVX512_VNNI|DOTPROD)"):
        ggml.library.__wrapped__()


def test_a_row_in_the_table_the_json_and_the_chart(command, monkeypatch):
    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)
    status, output, document, texts = bench(command, "table mxfp4/f32 256x")
    (row,) = document["rows"]
    assert (status, document["version"], row["goal"]["shape"]) == (0, 1, [256, 128, 128])
    assert row["ratio"] == min(p["seconds"] for p in document["peers"]) / row["ours"]["seconds"]
    assert row["is_met"] == (row["ratio"] >= 1)
    assert 0 < row["ours"]["error"] < 1e-6
    assert f"{row['ratio']:.2f}" in output
    assert f"{row['ratio']:.2f}×" in texts
    assert ("set GLIBC_TUNABLES" in output) == (sys.platform == "linux")


def test_a_goal_is_not_judged_against_fewer_peers_than_it_names(command, monkeypatch):
    monkeypatch.setitem(cpu.PEERS, cpu.NUMPY[1], lambda *_: cpu._library("no_such_peer"))
    status, output, document, _ = bench(command, "table mxfp4/f32 256x")
    assert (status, document["rows"][0]["is_met"]) == (0, None)
    assert "No module named 'no_such_peer': pip install '.[bench]' in a clone" in output


def test_a_wrong_result_fails(command, monkeypatch):
    monkeypatch.setattr(contender, "linear", lambda *_, out, **options: out.fill(np.nan))
    status, output, document, texts = bench(command, "table mxfp4/f32 256x", "sweep mxfp4/f32")
    assert (status, output.count("WRONG"), texts.count("WRONG")) == (1, 2, 1)
    assert (
        document["rows"][0]["is_met"] is document["figures"]["sweep mxfp4/f32"]["is_met"] is False
    )


def test_the_other_figures(command, monkeypatch):
    monkeypatch.setattr(figures, "usable_cpus", lambda: 2)
    names = ["threads mxfp4/f32 1x128x128", "sweep mxfp4/f32", "overhead mxfp4/f32"]
    names += ["warm mxfp4/f32", "quantize nvfp4"]
    status, _, document, _ = bench(command, *names)
    assert (status, list(document["figures"])) == (0, names)
    sweep = document["figures"]["sweep mxfp4/f32"]
    a, b, c = sweep["seconds"].values()
    assert sweep["value"] == max(a / b, a / c, b / c)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--only", "fp3"], "no row is named like 'fp3'"),
        (["--rounds", 0], "rounds must be"),
        (["--json", "nowhere/b.json"], "cannot write"),
    ],
)
def test_refusals(command, arguments, message):
    status, output, error = command(*arguments)
    assert (status, output) == (2, "")
    assert message in error


def test_it_runs_as_a_script_from_any_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    script = ROOT / "benchmarks/compare.py"
    assert "µs" in run(sys.executable, script, "--rounds", "1", "--only", "overhead mxfp4/f32")
