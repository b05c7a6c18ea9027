"""Exporting a live module, so that it is read by the same code as a .pt2 file."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from netferry.errors import InputError
from netferry.ir import Sym, sizes
from netferry.readers.pytorch import branches, export_patches, live_state, partial
from netferry.readers.pytorch.export_failures import ExportFailure, explained, muffled
from netferry.readers.pytorch.state import QUANTIZED_LAYERS, State
from netferry.readers.request import InputSpec, Request

Examples = tuple[torch.Tensor, ...]
# PyTorch's own layers check their inputs' sizes, and it hides the tracer's warnings about that too.
# Its quantised layers also turn their scales into numbers.
_OWN_LAYERS = torch.nn.__path__[0], torch.ao.__path__[0], torch._ops.__file__
# Two paths through a module count as one if they differ by less than this part of each element, or of a typical one.
_ROUNDING = 1e-4


class Capture(NamedTuple):
    """The bytes of a .pt2 or .pt file, and what they leave out: branches on sizes, and attributes that were changed."""

    data: memoryview
    branches: Sequence[branches.Branch] = ()
    assigned: Sequence[str] = ()
    output_names: Sequence[str] = ()
    # The attribute that each buffer of our own stands for.
    state: Mapping[str, str] = {}


def captured(module: torch.nn.Module, request: Request) -> Capture:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if isinstance(module, (getattr(torch.jit, "ScriptModule", ()), torch.export.ExportedProgram)):
            return Capture(_saved(module))
        with contextlib.ExitStack() as stack:
            state: Mapping[str, str] = {}
            # Export interprets a graph without calling its hooks, and a graph can only write in place.
            if request.stateful and not isinstance(module, torch.fx.GraphModule):
                state = stack.enter_context(live_state.in_buffers(module, request, _caller(module, request)))
            if _is_dynamic(request):
                stack.enter_context(export_patches.keeping_sizes_dynamic())
            try:
                return _capture(module, request)._replace(state=state)
            except ExportFailure as failure:
                return _captured_in_part(module, request, failure)


def updated_by_each_call(module: torch.nn.Module, request: Request) -> list[str]:
    return live_state.keeps_changing(module, request, _caller(module, request))


def _caller(module: torch.nn.Module, request: Request) -> live_state.Call:
    def call(number: int) -> list[object]:
        generator, examples = torch.Generator().manual_seed(number), _examples(module, request)
        for example, spec in zip(examples, request.inputs):
            # A loop that waits for a value to grow would never end on zeros.
            if spec.array is None and example.is_floating_point():
                example.copy_(torch.rand(example.shape, generator=generator))
        args, kwargs = _arguments(request, examples)
        with torch.no_grad():
            return [torch.as_tensor(x).clone() for x in _tensors_in(module(*args, **kwargs))]

    return call


def _captured_in_part(module: torch.nn.Module, request: Request, failure: ExportFailure) -> Capture:
    """If the outputs are submodules that end before the line at which export failed, that line need not run."""
    calls, names = failure.course.calls_of(request.outputs), list[str]()
    # A twin that stops early would not hand its state on.
    if calls and all(calls.values()) and not request.stateful:
        request.part = part = partial.stopping(module, calls, names)
        try:
            return _capture(part, request)._replace(output_names=list(names))
        except ExportFailure as again:
            raise explained(again) from again.__cause__

    def run() -> object:
        try:
            return _caller(module, request)(0)
        finally:
            request.reset()

    unreached = next((name for name, count in calls.items() if not count), "")
    raise explained(failure, run, unreached) from failure.__cause__


def _is_dynamic(request: Request) -> bool:
    return not all(sizes.is_static(spec.shape) for spec in request.inputs)


def _saved(model: object) -> memoryview:
    buffer = io.BytesIO()
    (torch.export.save if isinstance(model, torch.export.ExportedProgram) else torch.jit.save)(model, buffer)
    return buffer.getbuffer().toreadonly()


def _capture(module: torch.nn.Module, request: Request) -> Capture:
    """Export fixes the sizes that reach some ops, such as linspace or a pooling window. A trace may keep those."""
    examples, assigned = _examples(module, request), list[str]()
    if any(map(_is_quantized, module.modules())):
        return Capture(_saved(_trace_of_quantized(module, request, examples)))
    with branches.overheard() as questions:
        program = _exported(module, request, examples, assigned)
    if _fixed_axis(program, request) and _uses_dynamo(module, program):
        # Dynamo would reuse what it compiled in an earlier conversion, with the sizes that were fixed then.
        torch.compiler.reset()
        with branches.overheard() as questions:
            program = _exported(module, request, examples, assigned)
    try:
        if problem := _fixed_axis(program, request):
            raise ValueError(problem)
        data = _saved(program)
    except Exception as error:
        trace = None if request.arrange else _faithful_trace(module, request, examples)
        if trace is None:
            raise InputError(
                f"torch.export cannot capture {type(module).__name__} for these sizes: {str(error)[:200].strip()}\n"
                "Convert it for fixed sizes, or rewrite the code that turns a size into a Python number."
                + " The state's sizes are fixed, too."
                * request.stateful
            ) from error
        return Capture(_saved(trace), (), assigned)
    shapes = [node.meta["val"].shape for node in _tensor_inputs(program)]
    taken = branches.that_matter(questions, shapes, lambda axes: _agrees(program, module, request, examples, axes))
    return Capture(data, taken, assigned)


def _is_quantized(layer: torch.nn.Module) -> bool:
    """A FloatFunctional only marks a place for quantising."""
    return type(layer).__module__.startswith(QUANTIZED_LAYERS) and "Functional" not in type(layer).__name__


def _trace_of_quantized(module: torch.nn.Module, request: Request, examples: Examples) -> object:
    """Export takes neither quantised tensors nor packed weights."""
    trace = None if request.arrange else _faithful_trace(module, request, examples)
    if trace is None:
        raise InputError(
            f"{type(module).__name__} has quantised layers, so it must be traced, and the trace is not faithful. "
            "Pass plain tensors as its inputs, or convert the result of torch.jit.trace or torch.jit.script."
        )
    return trace


def _tensor_inputs(program: torch.export.ExportedProgram) -> list[torch.fx.Node]:
    names = program.graph_signature.user_inputs
    given = [node for node in program.graph.nodes if node.op == "placeholder" and node.name in names]
    return [node for node in given if isinstance(node.meta.get("val"), torch.Tensor)]


def _agrees(
    program: torch.export.ExportedProgram,
    module: torch.nn.Module,
    request: Request,
    examples: Examples,
    axes: set[branches.Axis],
) -> bool:
    """Whether the program gives the module's results when these axes are cut to size 1."""
    generator, inputs = torch.Generator().manual_seed(0), []
    for position, example in enumerate(examples):
        cut = example[tuple(slice(1 if (position, axis) in axes else None) for axis in range(example.dim()))]
        # An example that was given as a shape is all zeros, on which most paths agree.
        inputs.append(cut + torch.randn(cut.shape, generator=generator).to(cut) if cut.is_floating_point() else cut)
    args, kwargs = _arguments(request, [x.clone() for x in inputs])
    given = iter([x.clone() for x in _tensors_in([args, kwargs]) if isinstance(x, torch.Tensor)])
    stored = {**program.state_dict, **program.constants}
    # The graph alone, since the program's own module would reject the size.
    operands = [
        stored[spec.target] if spec.target else spec.arg.value if hasattr(spec.arg, "value") else next(given)
        for spec in program.graph_signature.input_specs
    ]
    try:
        with torch.no_grad():
            expected = [torch.as_tensor(x).clone() for x in _tensors_in(module(*args, **kwargs))]
            request.reset()
            for result, wanted in zip(_tensors_in(program.graph_module(*operands)), expected, strict=True):
                slack = _ROUNDING * wanted.abs().nanmedian().item() if wanted.is_floating_point() else 0
                torch.testing.assert_close(torch.as_tensor(result), wanted, rtol=_ROUNDING * bool(slack), atol=slack)
    except Exception:
        return False
    finally:
        request.reset()
    return True


def _arguments(request: Request, tensors: Sequence[torch.Tensor]) -> tuple[tuple[object, ...], dict[str, object]]:
    args, kwargs = request.arrange(tensors) if request.arrange else (tensors, {})
    return tuple(args), dict(kwargs)


def _uses_dynamo(module: torch.nn.Module, program: torch.export.ExportedProgram) -> bool:
    """Export compiles the bodies of branches and loops, and a recurrent layer is such a loop."""
    has_bodies = any(isinstance(part, torch.fx.GraphModule) for part in program.graph_module.children())
    return has_bodies or any(isinstance(part, torch.nn.RNNBase) for part in module.modules())


def _fixed_axis(program: torch.export.ExportedProgram, request: Request) -> str:
    for node, spec in zip(_tensor_inputs(program), request.inputs):
        for axis, (size, wanted) in enumerate(zip(node.meta["val"].shape, spec.shape)):
            if isinstance(wanted, Sym) and str(size).isdigit():
                return f"it fixes axis {axis} of input {node.name!r} at {size}."
    return ""


def _faithful_trace(module: torch.nn.Module, request: Request, examples: Examples) -> object:
    """A trace, if the tracer saw no size or value leave for Python, and it matches the module at other sizes."""
    generator, larger = torch.Generator().manual_seed(0), []
    for example, spec in zip(examples, request.inputs):
        tiled = example.repeat([3 if isinstance(size, Sym) else 1 for size in spec.shape])
        larger.append(torch.rand(tiled.shape, generator=generator).to(tiled) if tiled.is_floating_point() else tiled)
    try:
        with torch.no_grad(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            trace = torch.jit.trace(module, tuple(x.clone() for x in examples), strict=False, check_trace=False)
            results = []
            for model in (trace, module):
                request.reset()
                results.append(_tensors_in(model(*(x.clone() for x in larger))))
            torch.testing.assert_close(*results, equal_nan=True)
        lost = [w for w in caught if w.category is torch.jit.TracerWarning and not w.filename.startswith(_OWN_LAYERS)]
    except Exception:
        return None
    finally:
        request.reset()
    return None if lost else trace


def _exported(
    module: torch.nn.Module, request: Request, examples: Examples, assigned: list[str]
) -> torch.export.ExportedProgram:
    """The attributes that the module changes are added to `assigned`."""
    dynamic = torch.export.ShapesCollection()
    for example, spec in zip(examples, request.inputs):
        dynamic[example] = {axis: torch.export.Dim.AUTO for axis, n in enumerate(spec.shape) if isinstance(n, Sym)}
    is_dynamic, before, course = _is_dynamic(request), list[State](), partial.Course(module)

    def leave(module: object, args: object, results: object) -> tuple[object, ...]:
        # Export swaps attributes before the call and puts some back after it, so they are compared within.
        assigned.extend(before.pop().changed())
        # Only registered containers can be saved, so the results leave as a flat tuple.
        return tuple(_tensors_in(results))

    try:
        with (
            module.register_forward_pre_hook(lambda *_: before.append(State(module, data=False))),
            module.register_forward_hook(leave),
            course.followed(),
            muffled(),
            torch.no_grad(),
            export_patches.looping_recurrent_layers() if is_dynamic else contextlib.nullcontext(),
        ):
            shapes = dynamic if is_dynamic else None
            return torch.export.export(module, *_arguments(request, examples), dynamic_shapes=shapes, strict=False)
    except Exception as error:
        raise ExportFailure(course) from error
    finally:
        request.reset()


def _examples(module: torch.nn.Module, request: Request) -> Examples:
    device = next((weight.device for weight in module.parameters()), "cpu")
    return tuple(_example(spec).to(device) for spec in request.inputs)


def _example(spec: InputSpec) -> torch.Tensor:
    """Export takes a size of 1 for a constant, so a dynamic axis is repeated to 2."""
    shape = [sizes.example(size) or 0 for size in spec.shape]
    array = np.zeros(shape, spec.dtype or np.float32) if spec.array is None else spec.array
    for axis, size in enumerate(spec.shape):
        if isinstance(size, Sym) and array.shape[axis] == 1:
            array = array.repeat(2, axis)
    return torch.from_numpy(np.array(array, order="C"))


def _tensors_in(item: object) -> list[object]:
    if isinstance(item, (torch.Tensor, torch.SymInt, int, float)):
        return [item]
    if hasattr(item, "values") and callable(item.values):
        item = list(item.values())
    elif hasattr(item, "__dataclass_fields__"):
        item = [getattr(item, name) for name in item.__dataclass_fields__]
    return [tensor for part in item for tensor in _tensors_in(part)] if isinstance(item, (list, tuple)) else []
