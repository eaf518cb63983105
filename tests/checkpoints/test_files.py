import json
import os
import pickle
import resource
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import tilewright as tw

from support.float64 import normal
from support.growth import calls_made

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


@pytest.mark.parametrize("name", ["w.safetensors", "w.gguf", "w.npy", "w.safetensors.index.json"])
def test_a_git_lfs_pointer(tmp_path, name):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
    (tmp_path / name).write_text(pointer)
    with pytest.raises(tw.Error, match="Git LFS pointer"):
        tw.load(tmp_path / name)


def test_a_pickle_is_named_and_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "model.bin").write_bytes(pickle.dumps(Touch()))
    for path in tmp_path, tmp_path / "model.bin":
        with pytest.raises(tw.Error, match=r"(?i)pickled"):
            tw.load(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("path", [None, b"w", "", "a\0b", "x" * 5000])
def test_paths_that_name_no_file(path):
    with pytest.raises(tw.Error, match="name"):
        tw.load(path)


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "w")
    with pytest.raises(tw.Error, match="pipe"):
        tw.load(tmp_path / "w")


def test_open_lists_and_loads_until_it_is_closed(model):
    with tw.open(model) as checkpoint:
        assert {name: checkpoint.shape(name) for name in checkpoint} == {
            name: array.shape for name, array in TENSORS.items()
        }
        assert (len(checkpoint), "f16" in checkpoint, [] in checkpoint) == (7, True, False)
        tw.save(model, {})  # a file that is replaced does not disturb its reader
        w = checkpoint.load("stack", expert=1)
        with pytest.raises(tw.Error, match="name must be a str"):
            checkpoint.load(["f16"])
    assert_array_equal(w.elements, TENSORS["stack"][1])
    with pytest.raises(tw.Error, match="has been closed"):
        checkpoint.load("f16")


def test_loading_every_tensor_takes_linear_time(tmp_path):
    def load_all(path):
        with tw.open(path) as checkpoint:
            for name in checkpoint:
                checkpoint.load(name)

    def calls(count):
        codes, scales = np.zeros((1, 16), np.uint8), np.zeros((1, 1), np.uint8)
        parts = {"a.weight": codes, "a.weight_scale": scales, "b": TENSORS["f32"]}
        save_file(
            {f"{i:04}.{k}": v for i in range(count) for k, v in parts.items()}, tmp_path / "m"
        )
        return calls_made(load_all, tmp_path / "m")

    assert calls(400) < 4.1 * calls(100)


def test_too_many_open_files(model):
    tw.load(model, "f32")  # imports need files too
    limits, messages = resource.getrlimit(resource.RLIMIT_NOFILE), []
    os.close(lowest_free := os.open(model, os.O_RDONLY))
    for spare in 0, 1:
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free + spare, limits[1]))
        try:
            tw.load(model, "f32")
        except tw.Error as error:
            messages.append(str(error))
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert ["Too many open files" in message for message in messages] == [True, True]


def test_errors_escape_what_a_file_holds(tmp_path):
    name = "\x1b[2J\x9b"
    header = json.dumps({name: {"dtype": "U8", "shape": [1], "data_offsets": [1, 2]}}).encode()
    (tmp_path / "cut").write_bytes(len(header).to_bytes(8, "little") + header + bytes(2))
    record = json.dumps({"_type": name, "_data": {}})
    save_file({"q._weight_qdata": TENSORS["codes"]}, tmp_path / "odd", {"q.weight": record})
    (tmp_path / f"{name}.safetensors").write_text("short")
    for path in tmp_path / "cut", tmp_path / "odd", tmp_path:
        with pytest.raises(tw.Error, match=r"\\(x1b|u\{1b\})") as caught:
            tw.load(path)
        assert str(caught.value).isprintable()


def test_one_expert_takes_only_its_own_memory(tmp_path):
    blocks = np.zeros((64, 256, 32, 16), np.uint8)
    save_file({"w_blocks": blocks, "w_scales": blocks[..., 0].copy()}, tmp_path / "m")
    tracemalloc.start()
    tw.load(tmp_path / "m", "w", expert=63)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < blocks.nbytes / 4


SHARDS = {
    "m-00001-of-00003.safetensors": {"a.up_blocks": np.full((2, 1, 16), 0x21, np.uint8)},
    "m-00002-of-00003.safetensors": {"a.up_scales": np.uint8([[127], [128]])},
    "m-00003-of-00003.SafeTensors": {"b.weight": TENSORS["f32"]},
}
PLACES = {name: file for file, tensors in SHARDS.items() for name in tensors}
UP = [[0.5, 1] * 16, [1, 2] * 16]


@pytest.fixture
def index(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for file, tensors in SHARDS.items():
        save_file(tensors, folder / file)
    (folder / "._m.safetensors").write_text("macOS leaves these")
    index = folder / "M.SafeTensors.Index.JSON"
    index.write_text(json.dumps({"weight_map": PLACES}, indent=1), "utf-8-sig", newline="\r\n")
    return index


def test_shards_through_the_index_or_the_folder(index):
    assert tw.load(index, "a.up").dequantize().tolist() == UP
    assert tw.load(index.parent, "a.up").dequantize().tolist() == UP
    index.unlink()
    assert tw.load(index.parent, "a.up").dequantize().tolist() == UP


def test_shards_may_be_links_as_in_the_hubs_cache(index, tmp_path):
    for number, file in enumerate(list(index.parent.iterdir())):
        file.symlink_to(file.rename(tmp_path / f"blob{number}"))
    assert tw.load(index, "a.up").dequantize().tolist() == UP


def test_only_the_shards_of_a_tensor_are_needed(index):
    (index.parent / PLACES["a.up_scales"]).unlink()
    assert tw.load(index, "b.weight").shape == (5, 7)
    with pytest.raises(tw.Error, match=r"00002-of-00003.*No such file"):
        tw.load(index, "a.up")
    index.unlink()
    with pytest.raises(tw.Error, match="only 2 of the 3 shards"):
        tw.load(index.parent, "b.weight")


def test_names_are_suggested_from_every_shard(index):
    with pytest.raises(tw.Error, match=r"did you mean 'b\.weight'"):
        tw.load(index, "c.weight")
    with pytest.raises(tw.Error, match=r"did you mean 'a\.up'\?"):
        tw.load(index, "a.up_blocks")


def test_an_array_that_the_index_leaves_out_still_counts(index):
    arrays = {"b.weight": TENSORS["f32"], "b.weight_scale": np.float32([2])}
    save_file(arrays, index.parent / PLACES["b.weight"])
    with pytest.raises(tw.Error, match="a scale beside F32"):
        tw.load(index, "b.weight")


def test_a_shard_alone_lacks_its_scales(index):
    with pytest.raises(tw.Error, match=r"scales are missing.*folder or index"):
        tw.load(index.parent / PLACES["a.up_blocks"], "a.up")


@pytest.mark.parametrize("place", ["../model.safetensors", "x/../../model.safetensors", "{}"])
def test_an_index_stays_in_its_folder(index, model, place):
    index.write_text(json.dumps({"weight_map": {"f32": place.format(model)}}))
    with pytest.raises(tw.Error, match="outside its folder"):
        tw.load(index, "f32")


@pytest.mark.parametrize(
    "text, message",
    [
        ('{"weight_map": {"w": "m-0', "cut short"),
        ("[" * 100_000, "damaged"),
        ("[]", "no weight_map"),
        ('{"weight_map": {"w": 1}}', "no weight_map"),
        ('{"weight_map": {"w": "m-00001-of-00003.safetensors"}}', "does not hold it"),
    ],
    ids=range(5),
)
def test_damaged_indexes(index, text, message):
    index.write_text(text)
    with pytest.raises(tw.Error, match=message):
        tw.load(index, "w")


def test_a_folder_of_two_models(model, tmp_path):
    save_file({"f32": TENSORS["f16"]}, tmp_path / "other.safetensors")
    with pytest.raises(tw.Error, match="in another file"):
        tw.load(tmp_path, "f32")


def test_a_shard_alone_does_not_hide_what_another_holds_of_its_layer(tmp_path):
    first, second = (tmp_path / f"m-0000{i}-of-00002.safetensors" for i in (1, 2))
    save_file(dict.fromkeys(["a.weight", "b.weight"], TENSORS["f32"]), first)
    places = dict.fromkeys(["a.weight", "b.weight"], first.name)
    places |= dict.fromkeys(["a.pre_quant_scale", "b.bias"], second.name)
    (tmp_path / "m.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert tw.load(first, "b.weight").shape == (5, 7)
    with pytest.raises(tw.Error, match="pre_quant_scale' is in another shard"):
        tw.load(first, "a.weight")


@pytest.mark.parametrize("leaf", ["input_scale", "act_scale"])
def test_a_scale_for_each_input_is_not_one_for_rounding(tmp_path, leaf):
    arrays = dict.fromkeys(["a.weight", "b.weight"], TENSORS["f32"])
    save_file(arrays | {f"a.{leaf}": np.ones(7), f"b.{leaf}": np.ones(1)}, tmp_path / "m")
    assert tw.load(tmp_path / "m", "b.weight").shape == (5, 7)
    with pytest.raises(tw.Error, match=leaf):
        tw.load(tmp_path / "m", "a.weight")
