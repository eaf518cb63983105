"""What a model does with a tensor, as far as its name and shape tell."""

import re
from enum import StrEnum


class Role(StrEnum):
    LINEAR = "a linear layer"
    ROUTER = "a router"
    HEAD = "the output head"
    TABLE = "an embedding or table"
    OTHER = "not a linear layer"


# Searched for in the layer's name, in lower case and without indices. The first match decides.
_LAYERS = {
    re.compile(pattern): role
    for pattern, role in {
        r"router|gate_inp|expert_gate$|(^|\.)(gate|gating|wg)(\.|$)": Role.ROUTER,
        r"lm_head$|(^|\.)(head|embed_out|output_layer)$|^output$": Role.HEAD,
        r"(head|predictions)\.decoder$|lm_head\.out_proj$|vocab_projector$|^lm_loss$": Role.HEAD,
        r"^(proj_out|output_projection|decoder)$": Role.HEAD,
        r"^prompts_|_pointer$|norm\.shift$": Role.TABLE,
        r"(proj|project(ion|or)?|linear|dense|fc|(pw|pointwise_)conv)\d*$": Role.LINEAR,
        r"(?<![a-z])(wte|wpe|pe|pos|positions?|positional)(?![a-z])[^.]*$": Role.TABLE,
        r"(emb|table|codebook|token|bias|attn_rel_b)[^.]*$": Role.TABLE,
        r"(^|\.)(shared|transformer\.w|query_feat|queries_features|reference_points)$": Role.TABLE,
        r"(norm|conv|a_log|ssm_[ad]$|time_(mix_)?(first|faaaa|lerp|decay$))[^.]*$": Role.OTHER,
        r"(^|[._])(ln(_\w+|\d*)|scales?|scale_inv)$": Role.OTHER,
    }.items()
}
# What a layer's own weight is called. Other parameters, such as Mamba's `A_log`, stay in floats.
_WEIGHT = re.compile(r"weight|kernel")
_BARE_WEIGHT = re.compile(r".+_proj(_weight)?|w\d?|w[qkvo]|up|down|fc\d?")
_STACK = re.compile(r"expert|_exps|moe|switch_mlp")
_NOT_EXPERTS = re.compile(r"(bias|scale|norm|conv|emb|router)[^.]*$")


def role_of(name: str, dimensions: int) -> Role:
    """`dimensions` is 2 for a matrix, and 3 for a stack of experts or a convolution."""
    parts = [part for part in name.lower().split(".") if not part.isdigit()] or [""]
    is_weight = _WEIGHT.fullmatch(parts[-1])
    layer = ".".join(parts[:-1] if is_weight else parts)
    if dimensions != 2:
        is_stack = dimensions == 3 and _STACK.search(layer)
        return Role.LINEAR if is_stack and not _NOT_EXPERTS.search(layer) else Role.OTHER
    role = next((role for pattern, role in _LAYERS.items() if pattern.search(layer)), Role.LINEAR)
    # A name with no dots is not a module's: somebody saved their own matrices.
    is_matrix = is_weight or len(parts) == 1 or _BARE_WEIGHT.fullmatch(parts[-1])
    return role if is_matrix or role is not Role.LINEAR else Role.OTHER
