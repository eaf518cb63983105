"""What every target provides, and the stages from a kernel's IR to its result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pkgutil import resolve_name
from typing import Any

from xdsl.dialects.builtin import ModuleOp, StringAttr

from tilewright.checker.accuracy import Accuracy, compare_with_float64
from tilewright.codegen.llvm_ir import to_llvm_ir
from tilewright.codegen.machine import Machine
from tilewright.codegen.writer import Backend
from tilewright.errors import Error, choose
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import Array
from tilewright.formats.panels import Panels
from tilewright.formats.record import Format
from tilewright.ir.limits import room_for_ir
from tilewright.ir.traversal import nested_ops
from tilewright.runtime.host_kernel import HostCall, load_kernel, run_together
from tilewright.runtime.signature import Linear
from tilewright.targets.convention import Call, Convention
from tilewright.transforms.rewrite import Pass, ignore_remark


class Runner:
    """How kernels run on real hardware. Those of a CPU are loaded into this process."""

    def require_hardware(self, target: "Target") -> None:
        """Raise unless `run` can work on this machine."""
        raise Error(
            f"this machine cannot run {target.name} kernels: use emulate=True, or --emulate"
        )

    def run(self, target: "Target", call: Call) -> None:
        kernel = load_kernel(target.name, call.spec, target.object)
        m, n, k = call.sizes.values()
        kernel(target.convention.buffers(call), m, n, k, call.threads)

    def run_groups(self, target: "Target", calls: Sequence[Call]) -> None:
        """At once."""
        prepared = [
            HostCall(
                load_kernel(target.name, call.spec, target.object),
                target.convention.buffers(call),
                *call.sizes.values(),
            )
            for call in calls
        ]
        run_together(prepared, calls[0].threads)


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    description: str
    operands: Mapping[str, Sequence[str]]  # each weight format's activation formats, default first
    build: Callable[[Linear], ModuleOp]
    passes: Sequence[Pass]
    backend: Backend
    machine: Machine
    # This target with the passes and handlers for any IR, which kernels neither run nor import.
    for_programs: Callable[["Target"], "Target"]
    convention: Convention = Convention()  # noqa: RUF009 (it is frozen)
    runner: Runner = field(default_factory=Runner)
    not_emulated: Sequence[Pass] = ()  # passes that only make the interpreter take more steps
    roundings: int = 4  # the c of "matches float64": see checker/accuracy.py
    # More kinds of output, each made from the object file.
    linked: Mapping[str, Callable[[bytes], bytes]] = field(default_factory=dict)
    flushed_weights: Sequence[str] = ()  # formats whose kernels take subnormal numbers for zero
    has_16_bit_factors: bool = False  # whose sums lose more near zero
    short_sums: Sequence[str] = ()  # formats of x whose sums keep fewer bits than f32 has
    # More pairs of formats, whose kernels only users' contractions reach.
    program_operands: Mapping[str, Sequence[str]] = field(default_factory=dict)
    for_kernels: "Target | None" = None  # in `programs`, the target that it came from

    @property
    def is_gpu(self) -> bool:
        return "gpu.func" in self.backend.definitions

    @cached_property
    def programs(self) -> "Target":
        return replace(self.for_programs(self), for_kernels=self)

    def activations_for(self, weights: Format, activations: Format | None = None) -> Format:
        """The format that is named, or else the default, if there is a kernel for the pair."""
        supported = self.operands.get(weights.name, ())
        if supported and (activations is None or activations.name in supported):
            return activations or FORMATS[supported[0]]
        pair = "" if activations is None else f" with {activations.name} activations"
        reason = f"they go with {', '.join(supported)}" if supported else self._pairs()
        raise Error(f"{self.name} has no kernel for {weights.name} weights{pair}: {reason}")

    def _pairs(self) -> str:
        groups: dict[str, list[str]] = {}
        for weights, activations in self.operands.items():
            groups.setdefault(", ".join(activations), []).append(weights)
        pairs = (f"{', '.join(weights)} with {x}" for x, weights in groups.items())
        return f"its weights and activations are {'; '.join(pairs)}"

    def accuracy(
        self,
        x: Array,
        w: Panels,
        y: Array,
        *,
        epilogue: str | None = None,
        activations: str | None = None,
        quantizes_x: bool = False,
    ) -> Accuracy:
        """Of one of this target's results, where `x` holds the values that the kernel read."""
        activations = activations or self.activations_for(w.format).name
        return compare_with_float64(
            x,
            w,
            y,
            self.roundings,
            epilogue=epilogue,
            quantizes_x=quantizes_x,
            flushes=w.format.name in self.flushed_weights,
            has_16_bit_factors=self.has_16_bit_factors,
            has_short_sums=activations in self.short_sums,
        )

    def lower(self, module: ModuleOp, *, through: str | None = None) -> ModuleOp:
        """Run the passes in place: all, or those up to and including the one named."""
        positions = {each.name: index + 1 for index, each in enumerate(self.passes)}
        for each in self.passes[: None if through is None else choose("stage", through, positions)]:
            each.run(module, ignore_remark)
        return module

    def llvm_ir(self, module: ModuleOp) -> str:
        return self.machine.with_header(to_llvm_ir(self.lower(module), self.backend).text)

    def object(self, spec: Linear) -> bytes:
        return self.machine.object(self.llvm_ir(self.build(spec)))

    def emulate(self, call: Call) -> None:
        self.convention.emulate(partial(lowered_entry, self), call)

    def emulate_groups(self, calls: Sequence[Call]) -> None:
        self.convention.emulate_groups(partial(lowered_entry, self), calls)


@lru_cache(maxsize=16)
def lowered_entry(target: Target, spec: Linear, entry: str) -> Any:
    """One entry of a kernel as the emulator runs it. Its other GPU entries are left out."""
    module, name = target.build(spec), StringAttr(entry)
    for op in list(nested_ops(module)):
        if op.name == "gpu.func" and op.get_attr_or_prop("sym_name") != name:
            op.detach()
    with room_for_ir():
        for each in target.passes:
            if each not in target.not_emulated:
                each.run(module, ignore_remark)
    return next(
        op
        for op in nested_ops(module)
        if op.get_attr_or_prop("sym_name") == name and op.name.endswith(".func")
    )


def lazy(function: str, **options: object) -> Callable[..., Target]:
    """`module:name` in this package, imported when it is called, so that nothing else waits."""
    return lambda *given: resolve_name(f"tilewright.targets.{function}")(*given, **options)
