"""Exports every float32 sample of PyTorch's op_db and module_db into the cache, one file per entry."""

import contextlib
import io
import re
import sys
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.testing._internal import common_methods_invocations, common_modules
from torch.utils import _pytree as pytree

from tools.conformance import capture, samples
from tools.conformance.samples import Sample

Call = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]

_UNINITIALISED = re.compile(r"(new_)?empty(_like|_strided|_permuted)?|resize(_as)?_")
_RARE_IN_INFERENCE = re.compile(
    r"linalg|fft|special|sparse|masked\.|_?segment|jiterator|signal|polygamma|svd|pca|lu|cholesky|ormqr|geqrf|qr|hist"
    r"|triangular|.*(loss|backward|unpool|fractional|cross_entropy|kl_div|embedding_bag)|nan(quantile|median)|quantile"
)


class Wrapper(torch.nn.Module):
    """A call whose tensor arguments are the module's inputs, and whose other arguments are constants."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__()
        self.function = function
        leaves, structure = pytree.tree_flatten((args, kwargs), is_leaf=lambda leaf: isinstance(leaf, torch.Size))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

        def bind(inputs: tuple[torch.Tensor, ...]) -> Any:
            remaining = iter(inputs)
            filled = [next(remaining) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
            return pytree.tree_unflatten(filled, structure)

        # Closures, so that export does not take the sample's tensors for constants of the module.
        self.bind = bind
        self.example = lambda: [tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in tensors]

    def forward(self, *inputs: torch.Tensor) -> tuple[Any, ...]:
        args, kwargs = self.bind(inputs)
        return tuple(leaf for leaf in pytree.tree_leaves(self.function(*args, **kwargs)) if leaf is not None)


def _describe(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_describe, value))})"
    if isinstance(value, dict):
        return ", ".join(f"{key}={_describe(item)}" for key, item in value.items())
    return " ".join(repr(value).split())[:200]


def _capture(name: str, call: Call) -> Sample:
    function, args, kwargs = call
    layer = _describe(function) if isinstance(function, torch.nn.Module) else ""
    sample = Sample(f"{layer} {_describe(args)} {_describe(kwargs)}".strip())
    if _UNINITIALISED.fullmatch(name):
        sample.left_out = "uninitialised"
        return sample
    stage = "no dense eager result"
    try:
        module = Wrapper(function, args, kwargs).eval()
        inputs = module.example()
        state = torch.get_rng_state()
        outputs = capture.run_eager(module, inputs)
        if not torch.equal(state, torch.get_rng_state()):
            sample.left_out = "random"
            return sample
        sample.inputs, sample.outputs = [capture.to_numpy(tensor) for tensor in inputs], outputs
        stage = "not exportable"
        with contextlib.redirect_stderr(io.StringIO()):  # a failed export prints its partial graph
            capture.export_into(sample, module, inputs)
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0][:160]
        return Sample(sample.description, left_out=f"{stage}: {type(error).__name__}: {first_line}")
    return sample


def _op_calls(op: Any) -> Iterator[Call]:
    if torch.float32 in op.supported_dtypes("cpu"):
        for sample in op.sample_inputs("cpu", torch.float32, requires_grad=False):
            yield op.op, (sample.input, *sample.args), sample.kwargs


def _module_calls(info: Any) -> Iterator[Call]:
    for case in info.module_inputs_func(info, device="cpu", dtype=torch.float32, requires_grad=False, training=False):
        if case.forward_input is None:
            continue
        layer = info.module_cls(*case.constructor_input.args, **case.constructor_input.kwargs).float().eval()
        if info.is_lazy:
            layer(*case.forward_input.args, **case.forward_input.kwargs)
        capture.randomise_weights(layer)
        yield layer, case.forward_input.args, case.forward_input.kwargs


def _entries() -> dict[str, Callable[[], Iterator[Call]]]:
    """Each entry's calls, those that inference needs most first."""
    entries: dict[str, Callable[[], Iterator[Call]]] = {}
    for op in common_methods_invocations.op_db:
        entries[op.full_name] = partial(_op_calls, op)
    for info in common_modules.module_db:
        if not info.name.endswith("Loss"):
            entries[f"{samples.LAYER_PREFIX}{info.name.removeprefix('nn.')}"] = partial(_module_calls, info)

    def urgency(name: str) -> tuple[bool, bool]:
        return bool(_RARE_IN_INFERENCE.match(name)), name.startswith(("module.Transformer", "module.Multihead"))

    return {name: entries[name] for name in sorted(entries, key=urgency)}


def write_aten_ops() -> None:
    """List each ATen overload with the entries that need it, the most needed first."""
    users = defaultdict(list)
    for name in samples.cached_entries():
        for schema in {schema for sample in samples.load(samples.entry_path(name)) for schema in sample.schemas}:
            users[schema].append(name)
    ranked = sorted(users.items(), key=lambda item: (-len(item[1]), item[0]))
    text = "".join(f"{schema}  # {' '.join(names)}\n" for schema, names in ranked)
    samples.write_atomically(samples.CACHE / "aten_ops.txt", text.encode())


def export(only: str) -> None:
    """Export the entries that match `only` and are not cached yet."""
    # OpInfo hides its random ops behind a fixed seed; without it they show in the generator's state.
    common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    # Export never takes the fused transformer path, which zeroes padded positions, so eager must not either.
    torch.backends.mha.set_fastpath_enabled(False)
    capture.prepare_bulk_export()
    entries = _entries()
    todo = [name for name in entries if re.search(only, name) and not samples.entry_path(name).exists()]
    for done, name in enumerate(todo, 1):
        start = time.perf_counter()
        torch.manual_seed(zlib.crc32(name.encode()))
        captured = [_capture(name, call) for call in entries[name]()]
        samples.save(samples.entry_path(name), captured)
        left_out = sum(bool(sample.left_out) for sample in captured)
        seconds = time.perf_counter() - start
        print(f"{done}/{len(todo)} {name}: {len(captured)} samples, {left_out} left out, {seconds:.1f} s")
        sys.stdout.flush()
        if done % 100 == 0:
            write_aten_ops()
    write_aten_ops()
