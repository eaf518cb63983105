"""Writing a swapped transformers model as a folder."""

import shutil
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from transformers import PreTrainedModel

from tilewright.errors import Error
from tilewright.files.writing import replacing_folder
from tilewright.torch.compressed import State, compressed
from tilewright.torch.sources import INDEX, TOKENIZER_FILES, WEIGHTS, explained, load_tokenizer

# What an earlier `save_pretrained` wrote. A file such as model.fp16.safetensors is the user's.
_SHARD = "[0-9]" * 5
_WEIGHT_FILES = [WEIGHTS, f"model-{_SHARD}-of-{_SHARD}.safetensors", INDEX]


def save(model: Any, folder: Path, options: dict[str, Any]) -> None:
    if not isinstance(model, PreTrainedModel):
        raise Error(f"model must be a transformers model, not {type(model).__name__}")
    if options.get("push_to_hub"):
        raise Error("a quantized model is saved and uploaded in two steps: call its push_to_hub")
    if not options.get("is_main_process", True):
        return
    state = dict(options.pop("state_dict", None) or model.state_dict())
    is_tied, quantization = _drop_tied(model, state), None
    if any(name.endswith(":elements") for name in state):
        if options.get("save_original_format", True):
            state, quantization = compressed(model, state) or (state, None)
        options["save_original_format"] = False

    old_weights = [] if options.get("variant") else _WEIGHT_FILES
    with replacing_folder(folder, "config.json", old_weights) as draft:
        with explained(f"cannot write {folder}"):
            type(model).save_pretrained(model, draft, state_dict=state, **options)
            config = deepcopy(model.config)
            if quantization:
                config.quantization_config = quantization
            if not is_tied:
                config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False
            config.save_pretrained(draft)
            for file in draft.glob("*.safetensors"):  # which only their owner could read
                shutil.copymode(draft / "config.json", file)
        if not any(folder.glob("tokenizer*")):  # which the caller has just saved
            _copy_tokenizer(model.name_or_path or "", draft)
        for pattern in TOKENIZER_FILES:  # nor is the folder's chat template or the like replaced
            for file in folder.glob(pattern):
                (draft / file.name).unlink(missing_ok=True)


def _drop_tied(model: Any, state: State) -> bool:
    """Leaves one copy of each tied parameter, and says so, unless quantizing has parted any."""

    def arrays(name: str) -> State:
        return {key.removeprefix(name): state[key] for key in state if key.split(":")[0] == name}

    def are_equal(first: State, second: State) -> bool:
        return first.keys() == second.keys() and all(
            first[key].dtype == second[key].dtype and torch.equal(first[key], second[key])
            for key in first
        )

    ties = model.all_tied_weights_keys
    if not all(are_equal(arrays(target), arrays(source)) for target, source in ties.items()):
        state |= {name: state[name].clone() for name in ties if name in state}
        return False
    for target in ties:
        for suffix in arrays(target):
            del state[target + suffix]
    return True


def _copy_tokenizer(name: str, folder: Path) -> None:
    """From where the model was loaded, if that has one. Nothing is downloaded."""
    source = Path(name)
    if source.is_file():
        with suppress(Error):  # a GGUF file need not hold one
            load_tokenizer(source).save_pretrained(folder)
        return
    if not name or not source.is_dir():
        cached = None
        with suppress(ValueError):  # it is not a hub's name either
            cached = try_to_load_from_cache(name, "config.json")
        if not isinstance(cached, str):
            return
        source = Path(cached).parent
    for pattern in TOKENIZER_FILES:
        for file in source.glob(pattern):
            if file.is_file() and file.suffix != ".py":
                shutil.copyfile(file, folder / file.name)
