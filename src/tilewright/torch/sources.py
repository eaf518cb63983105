"""Finding a model's files, and what transformers makes of those that hold no weights."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download, model_info

from tilewright.api.whole_models import is_hub_name
from tilewright.checkpoints.containers import find_shards, read_json
from tilewright.errors import Error
from tilewright.files.reading import reading

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
TOKENIZER_FILES = (
    "tokenizer*",
    "vocab.*",
    "merges.txt",
    "sp*ce*.model",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.*",
    "*processor_config.json",
)


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """transformers and the hub report bad input by exceptions of every kind."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise Error(f"{failure}: {str(error).strip() or type(error).__name__}") from error


def locate(source: Path) -> Path:
    """A model's folder or GGUF file. One on the hub is downloaded, but none of its code."""
    with reading(source, "model"):
        exists = source.exists()
    if not exists:
        name = source.as_posix()
        if not is_hub_name(source):
            raise Error(f"there is no {source}: give a folder, a GGUF file or a hub's owner/name")
        with explained(f"{name} is no folder here, and cannot be had from the hub"):
            source = _download(name)
    if source.is_dir() and not (source / "config.json").is_file():
        raise Error(f"{source} has no config.json. For a GGUF model, give the file itself")
    if not source.is_dir() and source.suffix.lower() != ".gguf":
        raise Error(f"{source} is not a GGUF file. For safetensors, give the model's folder")
    for config in source / "config.json", source / "generation_config.json":
        with reading(config, "config"):
            if config.is_file() and config.read_bytes().startswith(BOM_UTF8):
                raise Error(f"{config} starts with a byte order mark, which transformers refuses")
    return source


def _download(name: str) -> Path:
    """The config comes first, to refuse a model early. Of several copies of the weights, one."""
    folder = Path(hf_hub_download(name, "config.json")).parent
    folder_config(folder)
    try:
        files = [file.rfilename for file in model_info(name).siblings or ()]
    except Exception:  # offline, an earlier download will do
        if any(folder.glob("*.safetensors")):
            return folder
        raise

    def fetch(*patterns: str) -> None:
        for file in files:
            if "/" not in file and any(fnmatchcase(file, pattern) for pattern in patterns):
                hf_hub_download(name, file, revision=folder.name)  # the config's commit

    fetch("*config.json", INDEX, *TOKENIZER_FILES)
    shards = [shard.name for shard in find_shards(folder / INDEX, "")] if INDEX in files else []
    if WEIGHTS in files and WEIGHTS not in shards:
        shards = [WEIGHTS]
    fetch(*shards or ["*.safetensors", "*.index.json"])
    return folder


def folder_config(folder: Path) -> Any:
    """The config of the float model: we apply the quantization ourselves."""
    fields = read_json(folder / "config.json", "config")
    kind = fields.get("model_type") if isinstance(fields, dict) else None
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        raise Error(
            f"the model_type of {folder} is {kind!r}, which transformers does not have, and a "
            "checkpoint's own code is never run"
        )
    with explained(f"cannot read the config of {folder}"):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    for part in config, *(getattr(config, name, None) for name in config.sub_configs):
        getattr(part, "__dict__", {}).pop("quantization_config", None)
    return config


def empty_model(path: Path, config: Any, dtype: torch.dtype) -> Any:
    """Its parameters are on the meta device. Buffers that no file holds have their values."""
    with explained(f"cannot build the model of {path}"):
        with torch.device("meta"):
            # A config may name a kernel on the hub, which would be downloaded and run.
            built_in = {"attn_implementation": None, "experts_implementation": None}
            model = _model_class(config)._from_config(config, dtype=dtype, **built_in)
        for tensor in model.state_dict(keep_vars=True).values():
            tensor._is_hf_initialized = True
        for name, buffer in list(model.named_non_persistent_buffers()):
            module, _, leaf = name.rpartition(".")
            setattr(model.get_submodule(module), leaf, torch.empty_like(buffer, device="cpu"))
        model.initialize_weights()
        if model.can_generate() and (path / "generation_config.json").is_file():
            model.generation_config = transformers.GenerationConfig.from_pretrained(path)
    model.name_or_path = config.name_or_path = str(path.absolute())
    return model


def _model_class(config: Any) -> Any:
    if not config.architectures:
        causal = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        return (causal if type(config) in causal else transformers.MODEL_MAPPING)[type(config)]
    found = getattr(transformers, name := config.architectures[0], None)
    if not (isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)):
        raise Error(f"transformers has no {name}, and a checkpoint's own code is never run")
    return found


def load_tokenizer(path: Path) -> Any:
    with explained(f"cannot read the tokenizer of {path}"):
        if not path.is_dir():
            return transformers.TokenizersBackend.from_pretrained(path.parent, gguf_file=path.name)
        # Without any files, transformers makes one with an empty vocabulary.
        if not any(any(path.glob(pattern)) for pattern in TOKENIZER_FILES):
            raise Error(f"{path} has no tokenizer")
        return transformers.AutoTokenizer.from_pretrained(path, trust_remote_code=False)
