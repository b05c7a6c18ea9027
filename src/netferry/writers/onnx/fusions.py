"""Keeping onnxruntime's integer fusions from changing the numbers.

Without VNNI, x86 multiplies unsigned levels by signed ones and adds each two products in 16 bits, which saturate.
onnxruntime takes that kernel for signed inputs too, which it first makes unsigned. With both unsigned it is exact.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from netferry.ir import Origin, Tensor, tensor
from netferry.writers.onnx.draft import Draft, Step, Wire

# 2 * 255 * 64 fits in 16 bits, and so does 2 * 127 * 128.
HIGHEST_WEIGHT, HIGHEST_INPUT = 64, 127
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# onnxruntime moves a rounding across these, or removes them.
_MOVES = {"Cast", "Expand", "Flatten", "Identity", "MaxPool", "Pad", "Reshape", "Slice", "Squeeze", "Transpose"}
_MOVES |= {"DepthToSpace", "Gather", "Resize", "SpaceToDepth", "Split", "Tile", "Unsqueeze"}
# It folds these into the layer before them, or into the rounding after them, if their other operands are stored.
_FOLDED = {"Add", "BatchNormalization", "Clip", "Div", "Max", "Min", "Mul", "Relu", "Sub"}
_NOTE = (
    "{} quantised layer(s) hold their levels as uint8, with the same values: "
    "onnxruntime would overflow on int8 weights of all 8 bits, on x86 CPUs without VNNI."
)


def keep_exact(draft: Draft, small_levels: Collection[Wire]) -> list[str]:
    """Change the draft, and return notes. `small_levels` are unsigned and at most `HIGHEST_INPUT`."""
    steps = list(draft.all_steps())
    risky = [weight for step in steps if (weight := _saturating_weight(step, small_levels))]
    rounded = {_layer_before(step.inputs[0]) for step in steps if step.op_type == "QuantizeLinear"}
    floats = {step for step in rounded if step and _has_only_input_in_levels(step)}
    if risky or floats:
        # No kernel takes a signed input with an unsigned weight, and a layer's result has the dtype of its input.
        computed = [x for step in steps if (x := _read_levels(step)) and x.const is None and x.dtype == np.int8]
        _Rewriter({*risky, *computed} if risky else set(), floats).rewrite(draft)
    return [_NOTE.format(len(risky))] if risky else []


def _read_levels(step: Step | None) -> Wire | None:
    return step.inputs[0] if step and step.op_type == "DequantizeLinear" else None


def _levels_behind(wire: Wire | None) -> Wire | None:
    while wire and wire.step and wire.step.op_type in _MOVES:
        wire = wire.step.inputs[0]
    return _read_levels(wire.step) if wire else None


def _is_stored(wire: Wire | None) -> bool:
    if wire is None or wire.const is not None:
        return True
    is_widened = wire.step is not None and wire.step.op_type in ("DequantizeLinear", "Cast", "Sub", "Mul")
    return is_widened and wire.step is not None and all(map(_is_stored, wire.step.inputs))


def _saturating_weight(step: Step, small_levels: Collection[Wire]) -> Wire | None:
    """The levels of the second operand, if the step is or becomes a product that can saturate."""
    if step.op_type == "MatMulInteger":
        x, weight = step.inputs[:2]
        # This op keeps a signed input, and is exact with it.
        x = x if x and x.dtype == np.uint8 else None
    elif step.op_type in _LAYERS:
        x, weight = map(_levels_behind, step.inputs[:2])
    else:
        return None
    if x is None or x in small_levels or weight is None or weight.dtype != np.int8:
        return None
    if weight.const is None:
        return weight
    # The depthwise kernels widen their levels first.
    if 1 < step.attrs.get("group", 1) == weight.const.shape[0] and weight.const.shape[1] == 1:
        return None
    parts = (part for part in weight.const.chunks() if part.size)
    return weight if any(part.min() < -HIGHEST_WEIGHT or part.max() > HIGHEST_WEIGHT for part in parts) else None


def _layer_before(wire: Wire | None) -> Step | None:
    """The layer that gives this, if onnxruntime may leave nothing between the two."""
    while wire and (step := wire.step):
        if step.op_type in _LAYERS:
            return step
        if step.op_type in _MOVES:
            wire = step.inputs[0]
        elif step.op_type in _FOLDED and len(computed := [x for x in step.inputs if not _is_stored(x)]) == 1:
            wire = computed[0]
        else:
            break
    return None


def _has_only_input_in_levels(layer: Step) -> bool:
    """Between two roundings, onnxruntime would round its float weight too, unasked and with one scale for all of it."""
    x, weight = layer.inputs[:2]
    return _levels_behind(x) is not None and _levels_behind(weight) is None and _is_stored(weight)


class _Rewriter:
    """Makes the `signed` levels unsigned wherever they are read, and parts the `floats` from their inputs' rounding."""

    def __init__(self, signed: set[Wire], floats: set[Step]) -> None:
        self._signed, self._floats = signed, floats
        self._constants: dict[Wire, Wire] = {}

    def rewrite(self, draft: Draft) -> None:
        steps: list[Step] = []
        shifted: dict[Wire, Wire] = {}

        def added(op_type: str, inputs: list[Wire | None], dtype: type, origin: Origin, **attrs: object) -> Wire:
            result = Wire(dtype, inputs[0].shape if inputs[0] else None)
            steps.append(Step(op_type, inputs, [result], attrs, origin))
            return result

        def unsigned(wire: Wire | None, origin: Origin) -> Wire:
            assert wire is not None, "the writer gives every zero point"
            known = shifted if wire.const is None else self._constants
            if wire in known:
                return known[wire]
            if wire.const is not None:
                known[wire] = Wire(np.uint8, wire.shape, wire.name, tensor.elementwise(_raised, [wire.const], np.uint8))
            elif (step := wire.step) and step.op_type == "QuantizeLinear":
                operands = [*step.inputs[:2], unsigned(step.inputs[2], origin)]
                known[wire] = added(step.op_type, operands, np.uint8, step.origin, **step.attrs)
            else:
                wide = added("Cast", [wire], np.int32, origin, to=np.dtype(np.int32))
                wide = added("Add", [wide, Wire(np.int32, (), const=Tensor.of(128, np.int32))], np.int32, origin)
                known[wire] = added("Cast", [wide], np.uint8, origin, to=np.dtype(np.uint8))
            return known[wire]

        for step in draft.steps:
            places = {"DequantizeLinear": (0, 2), "MatMulInteger": (1, 3)}.get(step.op_type)
            if places and step.inputs[places[0]] in self._signed and not _has_signed_input(step):
                for place in places:
                    step.inputs[place] = unsigned(step.inputs[place], step.origin)
            if step in self._floats:
                # A copy that, unlike Identity, is not optimised away.
                step.inputs[0] = added("Sum", step.inputs[:1], np.float32, step.origin)
            for body in step.bodies():
                self.rewrite(body)
            steps.append(step)
        draft.steps = Draft(draft.inputs, steps, draft.outputs).steps


def _has_signed_input(step: Step) -> bool:
    return step.op_type == "MatMulInteger" and step.inputs[0] is not None and step.inputs[0].dtype == np.int8


def _raised(levels: np.ndarray) -> np.ndarray:
    return (levels.astype(np.int16) + 128).astype(np.uint8)
