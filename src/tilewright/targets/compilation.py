"""A user's module on its way to code: its own functions, and the kernels of its contractions."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from xdsl.dialects.builtin import ModuleOp, StringAttr, TensorType, UnrankedTensorType
from xdsl.ir import Operation, SSAValue

from tilewright.codegen import steps as step_code
from tilewright.codegen.llvm_ir import LlvmModule, to_llvm_ir
from tilewright.codegen.symbols import is_definition, is_internal, symbol_name
from tilewright.codegen.views import element_bytes
from tilewright.dialects.func import FuncOp
from tilewright.errors import choose
from tilewright.formats.catalog import FORMATS
from tilewright.ir.diagnostics import IRError, Position, position_of
from tilewright.ir.limits import room_for_ir
from tilewright.ir.symbols import symbol_in, symbols_used_by
from tilewright.ir.traversal import nested_ops
from tilewright.runtime.gpu_signature import LARGEST_SIZE
from tilewright.runtime.signature import ROW_CLASSES, Linear, row_class
from tilewright.targets.target import Target
from tilewright.transforms.arith.division_guards import guard_divisions
from tilewright.transforms.generic.resources import inline_resources
from tilewright.transforms.linalg.contractions.matching import Kernels
from tilewright.transforms.linalg.contractions.outlining import Problem, outline_contractions
from tilewright.transforms.linalg.size_checks import check_elements, check_sizes
from tilewright.transforms.rewrite import Pass, Remark, ignore_remark
from tilewright.transforms.steps import marks
from tilewright.transforms.steps.cpu import CpuSteps, TaskTracer
from tilewright.transforms.steps.tracing import Tracer
from tilewright.transforms.symbols import PRIVATE, Symbols, keep_only

_STEPS = "outline-steps"


def kernels_of(target: Target) -> Kernels:
    pairs = {**target.operands, **target.program_operands}
    exact = {w: [x for x in xs if x not in target.short_sums] for w, xs in pairs.items()}
    exact = {w: xs for w, xs in exact.items() if xs}
    if target.is_gpu:
        return Kernels(target.name, exact, False, target.convention.packings)  # type: ignore[attr-defined]
    # A CPU kernel's other activations are those that it rounds x to. Only panels have row scales.
    plain = {
        w: [x for x in exact[w] if FORMATS[x].is_plain] for w in exact if not FORMATS[w].row_factor
    }
    return Kernels(target.name, plain, target.name == "host", None)


def _is_on_tensors(function: Operation) -> bool:
    """Or in linalg."""
    values: list[SSAValue] = [each for block in function.regions[0].blocks for each in block.args]
    ops = list(nested_ops(function))
    values += (each for op in ops for each in op.results)
    return any(op.name.startswith("linalg.") for op in ops) or any(
        isinstance(each.type, TensorType | UnrankedTensorType) for each in values
    )


def place(position: Position | None) -> dict[str, int]:
    if position is None:
        return {}
    line, column = position.source.line_and_column(position.offset)
    return {"line": line, "column": column}


class Compilation:
    """Changes the module. With an `entry`, that function alone is compiled, for Python to call."""

    def __init__(
        self,
        module: ModuleOp,
        target: Target,
        *,
        entry: str | None = None,
        is_emulated: bool = False,
        remark: Remark = ignore_remark,
    ) -> None:
        self.module, self.target, self._remark = module, target, remark
        assert target.for_kernels is not None, "it takes a target's `programs`"
        self.kernel_target = target.for_kernels
        self._entry = entry
        self._is_hosted = entry is not None and not is_emulated and not target.is_gpu
        self._problems: dict[str, Problem] = {}
        self._drivers: list[str] = []
        self.plans: list[dict[str, Any]] = []  # what callers need to know of each function's steps

    @cached_property
    def _passes(self) -> list[Pass]:
        outline = outline_contractions(kernels_of(self.target), self._problems)
        steps = Pass(_STEPS, self._gpu_steps if self.target.is_gpu else self._cpu_steps)
        after = {
            "inline-calls": [check_sizes(is_thorough=self._is_hosted)],
            "decompose-tensor-ops": [outline, *[check_elements()] * self._is_hosted],
            "lower-linalg": [steps],
        }
        return [each for own in self.target.passes for each in (own, *after.get(own.name, ()))]

    @room_for_ir()
    def lower(self, through: str | None = None) -> "Compilation":
        """Run the passes: all, or those up to and including the one named."""
        self._choose_functions()
        inline_resources(self.module)
        names = [each.name for each in self._passes]
        for each in self._passes[: None if through is None else names.index(through) + 1]:
            each.run(self.module, self._remark)
            if each.name == _STEPS and self._drivers and not self.module.body.block.first_op:
                break  # the contractions' kernels are all that there is
        return self

    @room_for_ir()
    def shown(self, stage: str) -> ModuleOp:
        """After a pass of the program or of the kernels, with each kernel as a module inside."""
        names = [each.name for each in self._passes]
        theirs = [each.name for each in self.kernel_target.passes]
        stage = choose("stage", stage, {name: name for name in (*names, *theirs)})
        self.lower(stage if stage in names else _STEPS)
        passed = names[: names.index(stage) + 1] if stage in names else [_STEPS, stage]
        through = next((name for name in reversed(passed) if name in theirs), None)
        for spec in self.linears if _STEPS in passed else ():
            kernel = self.kernel_target.build(spec)
            if through is not None:
                self.kernel_target.lower(kernel, through=through)
            self.module.body.block.add_op(kernel)
        return self.module

    @room_for_ir()
    def code(self) -> LlvmModule:
        """Of the lowered module, without the kernels."""
        backend = self.target.backend
        if not self.target.is_gpu:
            backend = step_code.with_steps(backend, is_hosted=self._is_hosted)
        if self._is_hosted:
            self._add_entry()
        code = to_llvm_ir(self.module, backend)
        text = code.text + step_code.IMPORTS * self._is_hosted
        return replace(code, text=self.target.machine.with_header(text))

    def kernel_code(self) -> list[str]:
        return [self.kernel_target.llvm_ir(self.kernel_target.build(each)) for each in self.linears]

    @cached_property
    def linear_for(self) -> dict[str, Linear]:
        """The kernel of each problem. It has the name of the first that needs it."""
        shared: dict[Linear, Linear] = {}
        return {
            name: shared.setdefault(spec := self._specialized(problem), replace(spec, name=name))
            for name, problem in self._problems.items()
        }

    @property
    def linears(self) -> list[Linear]:
        return list(dict.fromkeys(self.linear_for.values()))

    def function(self, name: str) -> FuncOp:
        function = symbol_in(self.module, StringAttr(name))
        assert isinstance(function, FuncOp)
        return function

    def _specialized(self, problem: Problem) -> Linear:
        m, n, k = problem.shape
        if not self.target.is_gpu:
            if m is None or self._is_hosted:  # there Python picks the kernel for each call
                return problem.spec
            return replace(problem.spec, rows=ROW_CLASSES[row_class(m)])
        if m is None or n is None or k is None or max(m, n, k) > LARGEST_SIZE:
            return problem.spec
        return replace(problem.spec, shape=(m, n, k))

    def _choose_functions(self) -> None:
        if self._entry is not None:
            keep_only(self.module, [function := self.function(self._entry)])
            for op in self.module.ops:
                if not is_definition(op) and op.name in ("func.func", "memref.global"):
                    raise IRError(
                        op, f"@{symbol_name(op)} is only declared, so Python cannot run this"
                    )
                if "sym_name" in op.properties and op.name != "gpu.module":
                    op.properties["sym_visibility"] = PRIVATE
            del function.properties["sym_visibility"]
        if self.target.is_gpu:
            public = (op for op in self.module.ops if isinstance(op, FuncOp) and is_definition(op))
            self._drivers = [
                op.sym_name.data
                for op in public
                if not is_internal(op) and any(map(self._launches, _with_callees(op)))
            ]

    def _launches(self, function: Operation) -> bool:
        """A function that launches kernels of its own has a plan only if Python is to call it."""
        on_host = (op.name.startswith("gpu.launch") for op in nested_ops(function))
        return _is_on_tensors(function) or (self._entry is not None and any(on_host))

    def _cpu_steps(self, root: Operation, remark: Remark) -> None:
        numbers = {spec: number for number, spec in enumerate(self.linears)}
        kernels = {name: (numbers[spec], spec.name) for name, spec in self.linear_for.items()}
        CpuSteps(root, is_threaded=self._is_hosted).outline(self._problems, kernels)
        if self._entry is not None:
            (tracer := TaskTracer()).trace(self.function(self._entry))
            rows, threads = tracer.rows, tracer.threads
            if not tracer.is_complete:
                rows, threads = [(number, None) for number in numbers.values()], [None]
            self.plans.append(_plan(self._entry, tracer, rows=rows, threads=threads))

    def _gpu_steps(self, root: Operation, remark: Remark) -> None:
        from tilewright.transforms.steps.gpu import GpuSteps, Planner

        steps = GpuSteps(root, self._problems, self.linear_for, element_bytes)
        for name in self._drivers:
            results = (planner := Planner(steps)).plan(function := self.function(name))
            plan = _plan(name, planner, steps=planner.steps, results=results)
            self.plans.append(plan | {"type": function.function_type})
        if self._drivers:
            steps.add_kernels()
            others = (op for op in self.module.ops if symbol_name(op) not in self._drivers)
            keep_only(root, [op for op in others if is_definition(op) and not is_internal(op)])

    def guard_divisions(self) -> None:
        """After lowering. What it adds, or anything else that is new, is lowered too."""
        guard_divisions(self.module, of_overflow=self._is_hosted)
        names = [each.name for each in self._passes]
        # The types were checked, and lowering adds wider ones.
        for each in self._passes[names.index("check-types") + 1 :]:
            each.run(self.module, ignore_remark)

    def _add_entry(self) -> None:
        assert self._entry is not None
        self.guard_divisions()
        function, symbols = self.function(self._entry), Symbols(self.module)
        function.properties["sym_visibility"], type = PRIVATE, function.function_type
        marked = {marks.ENTRY: function.sym_name}
        symbols.declare(symbols.new("entry"), type.inputs.data, type.outputs.data, function, marked)


def _plan(entry: str, tracer: Tracer, **fields: object) -> dict[str, Any]:
    checks = [
        {"holds": each.holds, "compared": each.compared, "message": each.message}
        | place(position_of(each.op))
        for each in tracer.checks
    ]
    return {"entry": entry, "sizes": tracer.needed(checks, fields), "checks": checks, **fields}


def _with_callees(function: Operation) -> Iterator[Operation]:
    found = [function]
    for user in found:
        yield user
        used = (each for op in nested_ops(user) for each in symbols_used_by(op))
        found += [
            each for each in dict.fromkeys(used) if isinstance(each, FuncOp) and each not in found
        ]
