"""The passes that users can name. Each is imported when it is first asked for."""

import inspect
import shlex
from collections.abc import Callable
from pkgutil import resolve_name

from tilewright.errors import Error, choose
from tilewright.transforms.rewrite import Pass

# Each function's keyword-only parameters are the pass's options, and the first paragraph of its
# docstring is the pass's description.
PASSES = {
    "affine-fold-memref-alias-ops": "generic.alias_folding:affine_fold_memref_alias_ops",
    "allocate-arm-sme-tiles": "sme.allocation:allocate_arm_sme_tiles",
    "arm-sme-outer-product-fusion": "sme.outer_product_fusion:arm_sme_outer_product_fusion",
    "bufferize": "linalg.bufferization:bufferize",
    "canonicalize": "generic.canonicalize:canonicalize",
    "convert-amdgpu-to-rocdl": "amd.to_rocdl:convert_amdgpu_to_rocdl",
    "convert-arm-sme-to-scf": "sme.slices:convert_arm_sme_to_scf",
    "convert-linalg-to-launches": "linalg.launches:linalg_to_launches",
    "convert-vector-to-arm-sme": "sme.from_vector:convert_vector_to_arm_sme",
    "convert-vector-to-gpu": "gpu.vector_to_gpu:convert_vector_to_gpu",
    "cse": "generic.cse:cse",
    "fold-memref-alias-ops": "generic.alias_folding:fold_memref_alias_ops",
    "fuse-elementwise": "linalg.fusion:fuse_elementwise",
    "vectorize-linalg": "linalg.loops.cpu:vectorize_linalg",
}


def pass_factory(name: str) -> Callable[..., Pass]:
    factory: Callable[..., Pass] = resolve_name(f"tilewright.transforms.{PASSES[name]}")
    return factory


def options_of(name: str) -> dict[str, inspect.Parameter]:
    """A pass's options, by the names that users give them."""
    parameters = inspect.signature(pass_factory(name), eval_str=True).parameters
    return {key.replace("_", "-"): parameter for key, parameter in parameters.items()}


def create_pass(name: str, options: str = "") -> Pass:
    """`options` is such as `chipset=gfx950 use-nvgpu`, perhaps in braces."""
    if name not in PASSES:
        raise Error(f"unknown pass '{name}': choose from {', '.join(PASSES)}")
    try:
        words = shlex.split(options.strip().removeprefix("{").removesuffix("}"))
    except ValueError:
        raise Error(f"the options of {name} have an unclosed quote: {options}") from None
    known, values = options_of(name), {}
    for key, _, text in (word.partition("=") for word in words):
        if key not in known:
            raise Error(f"{name} has no option '{key}': it takes {', '.join(known) or 'none'}")
        values[known[key].name] = _option_value(key, text, known[key].annotation)
    for key, parameter in known.items():
        if parameter.default is parameter.empty and parameter.name not in values:
            raise Error(f"{name} needs the option '{key}'")
    return pass_factory(name)(**values)


def boolean(what: str, text: str) -> bool:
    """A flag or option that is named without a value is true."""
    choices = {"true": True, "false": False, "1": True, "0": False}
    return choose(f"value of {what}", text or "true", choices)


def _option_value(key: str, text: str, type: object) -> object:
    if type is bool:
        return boolean(key, text)
    try:
        return int(text) if type is int else text
    except ValueError:
        raise Error(f"{key} must be an integer, not '{text}'") from None
