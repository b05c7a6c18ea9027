"""Reading a transformers model as one step of generation, with its cache as inputs and outputs."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, DynamicSlidingWindowLayer, EncoderDecoderCache

from netferry.errors import UnsupportedError
from netferry.ir import Graph, Size, Sym, facts, sizes
from netferry.readers import InputSpec
from netferry.readers.source import Source
from netferry.rewrite.parts import between
from netferry.tasks.generation import experts
from netferry.tasks.generation.pretrained import running
from netferry.tasks.generation.settings import decoding_of
from netferry.writers.generating import IDS, LOGITS, PAST, PRESENT, SOURCE, Generator

_KINDS = ("key", "value")
_HIDDEN = "encoder_hidden_states"
# Export ties sizes together that are equal in the example, and takes 0 and 1 for constants.
_LENGTH, _PAST_LENGTH = 3, 5


class Step(torch.nn.Module):
    """The encoder and the decoder side by side, so that one export holds each weight once.

    It takes the `inputs` and gives the `outputs` in order. What the encoder gives has the name that the decoder takes.
    """

    def __init__(self, model: Any, source: InputSpec | None) -> None:
        super().__init__()
        self.model, self.training = model, False
        self.past = sizes.symbol("past_length", _PAST_LENGTH, low=0)
        self.inputs = [InputSpec((1, sizes.symbol("length", _LENGTH)), np.dtype(np.int64), IDS)]
        with running(model):
            encoded = None if source is None else self._encoded(torch.from_numpy(np.array(source.array)))
            cache = cache_in(step_of(model, torch.zeros(1, _LENGTH, dtype=torch.int64), encoded, None))
        own = _tensors(_keys_and_values(getattr(cache, "self_attention_cache", cache)))
        self.inputs += [_spec(PAST + name, x, self.past) for name, x in own.items()]
        self.outputs = [LOGITS, *(PRESENT + name for name in own)]
        self.memory: list[str] = []
        if source is not None and encoded is not None:
            length = encoded[0].shape[-2]
            crossing = getattr(cache, "cross_attention_cache", None)
            found = {_HIDDEN: encoded[0]} | {f"cross.{name}": x for name, x in _tensors(crossing).items()}
            size = length if sizes.is_static(source.shape) else sizes.symbol("encoded_length", length)
            self.inputs += [*(_spec(name, x, size) for name, x in found.items()), source._replace(name=SOURCE)]
            self.memory, self._encoded_type = list(found), type(encoded)
            self.outputs += self.memory

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        given = {spec.name: tensor for spec, tensor in zip(self.inputs, tensors)}
        own = _filled(given, PAST)
        if not self.memory:
            return [step_of(self.model, given[IDS], None, own).logits[:, -1], *_tensors(own).values()]
        cache = EncoderDecoderCache(own, _filled(given, "cross."))
        logits = step_of(self.model, given[IDS], self._encoded_type(last_hidden_state=given[_HIDDEN]), cache).logits
        # The decoder's first step fills the cross-attention's cache. The rest of that step is pruned.
        encoded, first = self._encoded(given[SOURCE]), EncoderDecoderCache(DynamicCache(), DynamicCache())
        step_of(self.model, torch.zeros(1, _LENGTH, dtype=torch.int64), encoded, first)
        return [logits[:, -1], *_tensors(own).values(), encoded[0], *_tensors(first.cross_attention_cache).values()]

    def _encoded(self, source: torch.Tensor) -> Any:
        return self.model.get_encoder()(source, return_dict=True)


def step_of(model: Any, ids: torch.Tensor, encoded: object, cache: Any) -> Any:
    """One call of the model, as `generate` makes it."""
    given = {"input_ids": ids} if encoded is None else {"decoder_input_ids": ids, "encoder_outputs": encoded}
    takes = inspect.signature(model.forward).parameters
    given["cache" if "cache" in takes else "past_key_values"] = cache
    if encoded is None and "position_ids" in takes:
        given["position_ids"] = torch.arange(ids.shape[1])[None] + (0 if cache is None else cache.get_seq_length())
    return model(**given, use_cache=True, return_dict=True)


def cache_in(result: Any) -> Any:
    return next((item for item in result.values() if isinstance(item, Cache)), None)


def _spec(name: str, example: torch.Tensor, length: Size) -> InputSpec:
    return InputSpec((*example.shape[:-2], length, example.shape[-1]), np.dtype(np.float32), name)


def _keys_and_values(cache: Any) -> Any:
    """Refuses a cache that holds anything else."""
    kinds = {type(layer) for layer in getattr(cache, "layers", ())}
    others = sorted(kind.__name__ for kind in kinds - {DynamicLayer, DynamicSlidingWindowLayer})
    if others or not kinds:
        kept = f"keeps its state in {', '.join(others)}" if others else "has no cache of keys and values"
        raise UnsupportedError(
            f"The model {kept}, and --task generate carries only keys and values. "
            "Wrap one step in a module that takes and gives its state, and convert that without --task."
        )
    return cache


def _tensors(cache: Any) -> dict[str, torch.Tensor]:
    """By name, the keys and values that the model has stored."""
    layers = getattr(cache, "layers", ())
    stored = {index: (layer.keys, layer.values) for index, layer in enumerate(layers) if layer.is_initialized}
    return {f"{index}.{kind}": x for index, pair in stored.items() for kind, x in zip(_KINDS, pair)}


def _filled(given: dict[str, torch.Tensor], prefix: str) -> DynamicCache:
    """Every layer keeps all positions. A sliding window is then the mask's work."""
    cache = DynamicCache()
    for index in sorted({int(name.split(".")[1]) for name in given if name.startswith(prefix)}):
        cache.layers += [DynamicLayer() for _ in range(index + 1 - len(cache.layers))]
        layer, pair = cache.layers[index], [given[f"{prefix}{index}.{kind}"] for kind in _KINDS]
        layer.lazy_initialization(*pair)
        layer.keys, layer.values = pair
    return cache


@contextmanager
def _exportable(model: Any) -> Iterator[None]:
    """The fused attention takes shortcuts for one token, and has no soft cap."""
    with ExitStack() as undo:
        configs = {id(part.config): part.config for part in model.modules() if hasattr(part, "config")}
        for config in configs.values():
            if hasattr(config, "_attn_implementation_internal"):
                undo.callback(setattr, config, "_attn_implementation_internal", config._attn_implementation_internal)
                config._attn_implementation_internal = "eager"
        for part in model.modules():
            # Within the model's limit these keep their frequencies, which export cannot know.
            if getattr(part, "rope_type", None) in ("dynamic", "longrope"):
                undo.callback(setattr, part, "rope_type", part.rope_type)
                undo.callback(setattr, part, "inv_freq", part.inv_freq)
                part.rope_type, part.inv_freq = "default", part.original_inv_freq
            if experts.holds_experts(part):
                part.forward = partial(experts.all_experts, part)
                undo.callback(delattr, part, "forward")
        yield


def last_logits_only(model: Any) -> AbstractContextManager[object]:
    if (head := model.get_output_embeddings()) is None:
        return nullcontext()
    return head.register_forward_pre_hook(lambda _, given: (given[0][:, -1:], *given[1:]))


def _allow_one_token(graph: Graph, past: Sym) -> None:
    """Export's guards on strides and broadcasts set a length of 1 apart. Each step of the check has that length."""
    length, earlier = (sizes.symbols_in([size])[0] for size in (graph.inputs[0].shape[1], past))
    columns = {length: np.array([1, 2]), earlier: np.array([0, 0])}
    for symbol in graph.symbols():
        for known in list(symbol.assumptions):
            if (fact := facts.Assumption(*known)).met_at(columns).tolist() == [False, True]:
                symbol.assumptions.remove(known)
                graph.notes.append(f"Export assumed {fact}. Only the check shows that one token is right too.")


def captured(model: Any, source: InputSpec | None, warnings: list[str]) -> Generator:
    with _exportable(model), last_logits_only(model):
        step = Step(model, source)
        reading = Source(step, step.inputs)
        with reading.evaluating():
            graph = reading.read()
    warnings += reading.warnings
    graph.notes += [experts.NOTE] * any(map(experts.holds_experts, model.modules()))
    _allow_one_token(graph, step.past)
    for origin in {node.origin for node in graph}:
        origin.modules = [(path.removeprefix("model."), kind) for path, kind in origin.modules if path != "model"]
    inputs = {spec.name: value for spec, value in zip(step.inputs, graph.inputs)}
    outputs = dict(zip(step.outputs, graph.outputs))
    decoder = between(graph, inputs, {name: y for name, y in outputs.items() if name not in step.memory}, [IDS])
    memory = {x.name: outputs[x.name] for x in decoder.inputs if x.name in step.memory}
    encoder = between(graph, {SOURCE: inputs[SOURCE]}, memory, [SOURCE]) if memory else None
    return Generator(decoder, encoder, step.past, decoding_of(model, source))
