"""Running an NVIDIA target's kernels on a real GPU."""

import json
from collections.abc import Sequence
from functools import cache, partial

from tilewright.formats.arrays import dense
from tilewright.formats.dtypes import Array
from tilewright.formats.panels import Panels
from tilewright.runtime.cache import cached_object
from tilewright.runtime.cuda.driver import DEFAULT_STREAM, Device, current_device
from tilewright.runtime.cuda.kernel import CudaKernel, Group
from tilewright.runtime.signature import Linear
from tilewright.targets import c_interface
from tilewright.targets.convention import Call
from tilewright.targets.gpu.convention import as_one_call
from tilewright.targets.target import Runner, Target


class CudaRunner(Runner):
    def require_hardware(self, target: Target) -> None:
        current_device().require(target.machine.cpu)

    def run(self, target: Target, call: Call) -> None:
        kernel = loaded(target, call.spec, current_device())
        buffers = {
            **target.convention.activation_buffers(call.spec, call.x),
            **weights_for(kernel, target, call.spec, call.w),
            **call.result_buffers,
        }
        kernel(buffers, **call.sizes)

    def run_groups(self, target: Target, calls: Sequence[Call]) -> None:
        with as_one_call(calls) as whole:
            spec, (_, n, k) = whole.spec, whole.sizes.values()
            kernel = loaded(target, spec, current_device())
            groups = [
                Group(len(call.y), weights_for(kernel, target, spec, call.w) | call.result_buffers)
                for call in calls
            ]
            buffers = target.convention.activation_buffers(spec, whole.x) | whole.result_buffers
            kernel.run_groups(buffers, groups, n, k)


def weights_for(
    kernel: CudaKernel,
    target: Target,
    spec: Linear,
    w: Panels | Array,
    stream: int = DEFAULT_STREAM,
) -> dict[str, Array | int]:
    """`Weights` never change, so they stay on the device. An array is copied for each call."""
    if isinstance(w, Panels):
        pack = partial(target.convention.weight_buffers, spec, w)
        return {**kernel.resident(w, spec.weights, pack, stream)}
    return {"w": dense(w, spec.weights.element)}


def ptx_of(target: Target, spec: Linear) -> str:
    def compile() -> bytes:
        return target.machine.assembly(target.llvm_ir(target.build(spec))).encode()

    return cached_object(f"{target.name} {spec!r}", compile).decode()


@cache
def loaded(target: Target, spec: Linear, device: Device) -> CudaKernel:
    return CudaKernel(ptx_of(target, spec), json.loads(c_interface.manifest(spec, target)), device)
