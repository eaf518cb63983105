"""The arrays of one matrix, and which of them have been applied."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod

from tilewright.checkpoints.config import Config
from tilewright.checkpoints.tensors import FLOAT_DTYPES, Shape, Stored, missing

_RESHAPED = ("qweight", "W_q", "._data", ".compressed")  # GPTQ and AWQ, HQQ, Quanto, and sparse


@dataclass
class Group:
    """A matrix's elements, and all the other arrays that bear on it."""

    name: str
    elements: Stored
    read_config: Callable[[], Config]
    companions: dict[str, Stored] = field(default_factory=dict)
    sublayers: list[Stored] = field(default_factory=list)  # matrices within its layer
    used: set[str] = field(default_factory=set)

    def config(self) -> Config:
        config = self.read_config()
        return config.for_qweights if self.elements.name.endswith("qweight") else config

    @property
    def unpacked_shape(self) -> Shape:
        """The elements' shape, if any bytes each hold two along the last dimension.

        Empty if their maker reshapes them, so that they say nothing of the matrix's sides.
        """
        if self.elements.name.endswith(_RESHAPED) or self.has("{name}.absmax"):  # bitsandbytes
            return ()
        shape, dtype = self.elements.shape, self.elements.dtype
        scales = self.companions.get(self.spell("{name}_scale"))
        is_int8 = scales is not None and scales.dtype in FLOAT_DTYPES
        has_pairs = dtype == "U8" or (dtype == "I8" and not is_int8)
        return (*shape[:-1], prod(shape[-1:]) * 2) if has_pairs else shape

    def spell(self, template: str) -> str:
        """{layer} is `q.` for `q.weight`, and `up_` for `up`. {hidden} is `q._weight`."""
        parent, dot, leaf = self.name.rpartition(".")
        layer = parent + dot if leaf == "weight" else f"{self.name}_"
        return template.format(name=self.name, layer=layer, hidden=f"{parent}{dot}_{leaf}")

    def has(self, template: str) -> bool:
        return self.spell(template) in self.companions

    def take(self, template: str | None) -> Stored | None:
        if template is None or not self.has(template):
            return None
        self.used.add(self.spell(template))
        return self.companions[self.spell(template)]

    def need(self, template: str) -> Stored:
        if stored := self.take(template):
            return stored
        raise missing(self.spell(template))
