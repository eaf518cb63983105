"""The passes that users can name. Each is imported when it is first asked for."""

from collections.abc import Callable
from pkgutil import resolve_name

from tilewright.transforms.rewrite import Pass

# Each function's keyword-only parameters are the pass's options, and the first paragraph of its
# docstring is the pass's description.
PASSES = {
    "affine-fold-memref-alias-ops": "alias_folding:affine_fold_memref_alias_ops",
    "arm-sme-outer-product-fusion": "sme_fusion:arm_sme_outer_product_fusion",
    "canonicalize": "canonicalize:canonicalize",
    "convert-amdgpu-to-rocdl": "amdgpu_to_rocdl:convert_amdgpu_to_rocdl",
    "convert-vector-to-gpu": "vector_to_gpu:convert_vector_to_gpu",
    "cse": "cse:cse",
    "fold-memref-alias-ops": "alias_folding:fold_memref_alias_ops",
}


def pass_factory(name: str) -> Callable[..., Pass]:
    factory: Callable[..., Pass] = resolve_name(f"tilewright.transforms.{PASSES[name]}")
    return factory
