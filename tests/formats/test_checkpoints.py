import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import tilewright as tw

from support.float64 import normal

TENSORS = {
    "f32": normal(5, 7),
    "f16": normal(5, 7).astype(np.float16),
    "bf16": normal(5, 7).astype(ml_dtypes.bfloat16),
    "empty": normal(0, 7),
    "stack": normal(3, 5, 7).astype(ml_dtypes.bfloat16),
    "norm": normal(7),
    "codes": np.zeros((5, 7), np.uint8),
}


@pytest.fixture
def model(tmp_path):
    save_file(TENSORS, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("name", ["f32", "f16", "bf16"])
def test_values_are_as_stored(model, name):
    w = tw.load(str(model), name)
    assert w.format == name
    assert w.elements.tobytes() == TENSORS[name].tobytes()


def test_an_empty_tensor(model):
    assert tw.load(model, "empty").shape == (0, 7)


def test_one_expert(model):
    assert_array_equal(tw.load(model, "stack", expert=2).elements, TENSORS["stack"][2])


def test_an_only_tensor_needs_no_name(tmp_path):
    save_file({"w": TENSORS["f32"]}, tmp_path / "one")
    assert_array_equal(tw.load(tmp_path / "one").dequantize(), TENSORS["f32"])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">f8", ">f2", "i1", "u1"])
def test_npy_as_it_is_saved(tmp_path, dtype, order):
    matrix = np.arange(35).reshape(5, 7).astype(dtype, order=order)
    with (tmp_path / "W.NPY").open("wb") as file:
        np.save(file, matrix)
    assert_array_equal(tw.load(tmp_path / "W.NPY").dequantize(), matrix)


@pytest.mark.parametrize(
    "name, options, message",
    [
        (None, {}, "holds 7 tensors"),
        ("bf61", {}, "did you mean 'bf16'"),
        ("norm", {}, "2 dimensions"),
        ("codes", {}, "dtype U8"),
        ("stack", {}, "choose an expert"),
        ("stack", {"expert": 3}, "holds 3 experts"),
        ("stack", {"expert": -1}, "holds 3 experts"),
        ("f32", {"expert": 0}, "not a stack"),
    ],
)
def test_wrong_requests(model, name, options, message):
    with pytest.raises(tw.Error, match=message):
        tw.load(model, name, **options)


def test_files_cut_short(model, tmp_path):
    np.save(tmp_path / "w.npy", TENSORS["f32"])
    for path in model, tmp_path / "w.npy":
        data = path.read_bytes()
        for size in 0, 3, 9, 40, len(data) - 1:
            path.write_bytes(data[:size])
            with pytest.raises(tw.Error, match="cut short"):
                tw.load(path)


def test_files_that_cannot_be_read(tmp_path):
    with pytest.raises(tw.Error, match="No such file"):
        tw.load(tmp_path / "absent.safetensors")
    with pytest.raises(tw.Error, match="directory"):
        tw.load(tmp_path)
    np.save(tmp_path / "pickled.npy", np.array([[{}]]), allow_pickle=True)
    with pytest.raises(tw.Error, match="Python objects"):
        tw.load(tmp_path / "pickled.npy")


@pytest.mark.parametrize(
    "fields",
    [
        "'descr': '<f4', 'shape': (True, 2)",
        "'descr': '<f4', 'shape': (4294967296, 4294967296)",
        "'descr': '<f4', b'shape': (2, 2)",
        "'descr': '<f4', 'shape': (2, 2",
        "'descr': (), 'shape': (2, 2)",
    ],
)
def test_damaged_npy_headers(tmp_path, fields):
    header = f"{{'fortran_order': False, {fields}}}".encode()
    start = b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little")
    (tmp_path / "w.npy").write_bytes(start + header + bytes(16))
    with pytest.raises(tw.Error, match="damaged"):
        tw.load(tmp_path / "w.npy")


def test_npy_loses_the_type_of_bfloat16(tmp_path):
    np.save(tmp_path / "w.npy", TENSORS["bf16"])
    with pytest.raises(tw.Error, match="save the array as float32"):
        tw.load(tmp_path / "w.npy")
