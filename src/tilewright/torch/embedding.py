"""The module that takes the place of `nn.Embedding`."""

import torch
from torch import Tensor

from tilewright.errors import Error
from tilewright.formats.panels import values_at
from tilewright.formats.weights import Weights, panels_of
from tilewright.torch.operators import check_recorder, is_recording
from tilewright.torch.packed import CPU, PackedMatrix
from tilewright.torch.weight import Decoded


class QuantizedEmbedding(PackedMatrix):
    """Decodes only the rows that are asked for. Made by `quantize_`."""

    __module__ = "tilewright.torch"  # pickles name the public path

    def __init__(
        self,
        weights: Weights,
        padding_idx: int | None,
        dtype: torch.dtype,
        device: torch.device = CPU,
    ) -> None:
        super().__init__(weights, dtype, device)
        self.padding_idx = padding_idx

    def _hold(self, weights: Weights) -> None:
        self.weights = weights
        self.num_embeddings, self.embedding_dim = weights.shape

    def _decoded(self) -> Decoded:
        weight = super()._decoded()
        vars(weight)["_is_param"] = True  # `tie_weights` takes only an nn.Parameter as its source
        return weight

    def forward(self, input: Tensor) -> Tensor:
        if not isinstance(input, Tensor) or input.dtype not in (torch.int32, torch.int64):
            found = input.dtype if isinstance(input, Tensor) else type(input).__name__
            raise Error(f"an embedding's input must be a tensor of int32 or int64, not {found}")
        if not is_recording():
            return self.look_up(input)
        check_recorder()
        operator = torch.ops.tilewright.embedding
        rows: Tensor = operator(input, self.embedding_dim, self._handle, self._like)
        return rows

    def look_up(self, indices: Tensor) -> Tensor:
        flat, (n, k) = indices.cpu().numpy().reshape(-1), self.weights.shape
        if (outside := flat[(flat < 0) | (flat >= n)]).size:
            raise Error(f"index {outside[0]} is outside an embedding of {n} rows")
        if not flat.size:
            return self._like.new_empty((*indices.shape, k))
        rows = values_at(panels_of(self.weights), flat).reshape(*indices.shape, k)
        return torch.from_numpy(rows).to(self._like).contiguous()

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, weights={self.weights.format}"
