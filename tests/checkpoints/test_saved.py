import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import tilewright as tw
from tilewright.checkpoints import saved

from support.float64 import varied
from support.number_formats import FORMATS, SCALED, every_code

W = tw.quantize(varied(3, 40), "mxfp4")


def bits(w):
    scales = None if w.scales is None else w.scales.tobytes()
    return w.format, w.shape, w.elements.tobytes(), scales, w.global_scale


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (37, 71), (33, 40_001)])
def test_every_format_comes_back_bit_for_bit(tmp_path, shape):
    values = varied(*shape)
    values.flat[3:6] = np.nan, np.inf, -0.0
    tensors = {format: tw.quantize(values, format) for format in FORMATS}
    for format, dtype in ("i8", np.int8), ("u8", np.uint8):
        tensors[format] = tw.Weights.from_parts(format, values.view(np.uint32).astype(dtype))
    tw.save(tmp_path / "m", tensors)
    for name, w in tensors.items():
        assert bits(tw.load(tmp_path / "m", name)) == bits(w)


def test_every_code_comes_back(tmp_path):
    for format in SCALED:
        tw.save(tmp_path / "m", {"w": every_code(format)[0]})
        assert bits(tw.load(tmp_path / "m")) == bits(every_code(format)[0])


def test_names_that_other_schemes_use(tmp_path):
    names = ["a_blocks", "a_scales", "q.weight", "q.weight_scale", "q.qweight", "", "é\n:elements"]
    for format in "mxfp4", "f16":
        tensors = {name: tw.quantize(varied(2, 3, seed=i), format) for i, name in enumerate(names)}
        tw.save(tmp_path / "m", tensors)
        assert all(bits(tw.load(tmp_path / "m", name)) == bits(w) for name, w in tensors.items())


def test_the_library_reads_the_documented_layout(tmp_path):
    six = tw.Weights.from_parts("mxfp6_e2m3", np.uint8([[1, 2, 3, 4, 63]]), np.uint8([[130]]))
    four = tw.Weights.from_parts(
        "nvfp4", np.uint8([[1, 2, 15]]), np.uint8([[56]]), global_scale=0.1
    )
    tw.save(tmp_path / "m", {"a": six, "b": four, "c": tw.quantize([[0.5]], "bf16")})
    assert {name: array.tolist() for name, array in load_file(tmp_path / "m").items()} == {
        "a": list(b'{"format": "mxfp6_e2m3", "shape": [1, 5]}'),
        "b": list(b'{"format": "nvfp4", "shape": [1, 3]}'),
        "a:elements": [[0x81, 0x30, 0x10, 0x3F]],
        "a:scales": [[130]],
        "b:elements": [[0x21, 0x0F]],
        "b:scales": [[56]],
        "b:global_scale": 0.1,
        "c": [[0.5]],
    }


@pytest.mark.parametrize(
    "change, message",
    [
        ({"tilewright_format_version": "3"}, "version '3'.*upgrade"),
        ({"w:elements": '{"format": "mxfp6_e2m3", "shape": [3, 40]}'}, "do not match"),
        ({"w:elements": '{"format": "mxfp3", "shape": [3, 40]}'}, "no known format"),
        ({"w:elements": '{"format": "mxfp4", "shape": [3, "40"]}'}, "no known format"),
        ({"w:elements": "{"}, "no known format"),
    ],
)
def test_metadata_that_does_not_fit(tmp_path, change, message):
    tw.save(tmp_path / "m", {"w": W})
    with safe_open(tmp_path / "m", "numpy") as file:
        save_file(file.get_tensors(), tmp_path / "changed", file.metadata() | change)
    with pytest.raises(tw.Error, match=message):
        tw.load(tmp_path / "changed", "w")


@pytest.mark.parametrize(
    "tensors, message",
    [
        ([W], "must map names"),
        ({"w": np.ones((2, 2))}, "not Weights"),
        ({1: W}, "must be text"),
        ({"\ud800": W}, "must be text"),
        ({"__metadata__": tw.quantize([[1.0]], "f32")}, "is taken"),
        ({"w": W, "w:scales": tw.quantize([[1.0]], "f32")}, "is taken"),
    ],
)
def test_refusals_write_nothing(tmp_path, tensors, message):
    with pytest.raises(tw.Error, match=message):
        tw.save(tmp_path / "m", tensors)
    assert not any(tmp_path.iterdir())


@pytest.mark.exhaustive
def test_the_header_stays_within_the_limit_of_safetensors(tmp_path):
    with pytest.raises(tw.Error, match="safetensors allows 100,000,000"):
        tw.save(tmp_path / "m", {"w" * 25_000_000: W})
    assert not any(tmp_path.iterdir())


def test_scaled_weights_need_no_header(tmp_path):
    tensors = {format: tw.quantize(varied(3, 37), format) for format in SCALED}
    tw.save(tmp_path / "m", tensors)
    save_file(load_file(tmp_path / "m"), tmp_path / "bare")
    with tw.open(tmp_path / "bare") as file:
        assert {name: bits(file.load(name)) for name in file} == {
            name: bits(w) for name, w in tensors.items()
        }


@pytest.mark.parametrize("name", ["m.gguf", "m.NPY", "m.npz", "m.json"])
def test_a_name_under_which_the_file_would_not_load(tmp_path, name):
    with pytest.raises(tw.Error, match="would be a safetensors file"):
        tw.save(tmp_path / name, {"w": W})
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left")])
def test_a_failure_half_way_keeps_the_old_file(tmp_path, monkeypatch, failure):
    def fail(*arguments):
        raise failure

    (path := tmp_path / "m").write_text("before")
    monkeypatch.setattr(saved, "stored_rows", fail)
    with pytest.raises((KeyboardInterrupt, tw.Error)):
        tw.save(path, {"w": W})
    assert (path.read_text(), [*tmp_path.iterdir()]) == ("before", [path])
