"""Running an NVIDIA target's kernels on a real GPU."""

import json
from functools import cache, partial

from tilewright.formats.arrays import dense
from tilewright.formats.dtypes import Array
from tilewright.formats.panels import Panels
from tilewright.runtime.cache import cached_object
from tilewright.runtime.cuda.driver import DEFAULT_STREAM, Device, current_device
from tilewright.runtime.cuda.kernel import CudaKernel
from tilewright.runtime.signature import Linear
from tilewright.targets import c_interface
from tilewright.targets.convention import Call
from tilewright.targets.target import Runner, Target


class CudaRunner(Runner):
    def require_hardware(self, target: Target) -> None:
        current_device().require(target.machine.cpu)

    def run(self, target: Target, call: Call) -> None:
        kernel = loaded(target, call.spec, current_device())
        buffers = {
            **target.convention.activation_buffers(call.spec, call.x),
            **weights_for(kernel, target, call.spec, call.w),
            **({} if call.bias is None else {"bias": call.bias}),
            "y": call.y,
        }
        kernel(buffers, **call.sizes)


def weights_for(
    kernel: CudaKernel,
    target: Target,
    spec: Linear,
    w: Panels | Array,
    stream: int = DEFAULT_STREAM,
) -> dict[str, Array | int]:
    """`Weights` never change, so they stay on the device. An array is copied for each call."""
    if isinstance(w, Panels):
        return {**kernel.resident(w, partial(target.convention.weight_buffers, spec, w), stream)}
    return {"w": dense(w, spec.weights.element)}


def ptx_of(target: Target, spec: Linear) -> str:
    def compile() -> bytes:
        return target.machine.assembly(target.llvm_ir(target.build(spec))).encode()

    return cached_object(f"{target.name} {spec!r}", compile).decode()


@cache
def loaded(target: Target, spec: Linear, device: Device) -> CudaKernel:
    return CudaKernel(ptx_of(target, spec), json.loads(c_interface.manifest(spec, target)), device)
