"""A batch above 1 for releases without the batch axis. Each of these is tried after the op's own layer."""

from __future__ import annotations

from collections.abc import Sequence

from netferry.errors import Decline
from netferry.ir import Attrs, Size, Value, sizes
from netferry.ops.declaration import as_list
from netferry.writers.lowering import NoShortcut
from netferry.writers.ncnn import convolutions, recurrent, spatial  # noqa: F401  (their lowerings come first)
from netferry.writers.ncnn.releases import BATCH_AXIS
from netferry.writers.ncnn.target import Ncnn, lowers

_MOST_SAMPLES = 64
# op -> the batch's axis, and the operands that have it
_BATCHED = {
    "conv": (0, ("x",)),
    "conv_transpose": (0, ("x",)),
    "deform_conv": (0, ("x", "offset", "mask")),
    "grid_sample": (0, ("x", "grid")),
    "recurrent": (1, ("x", "h0", "c0")),
}


def _require_batch(t: Ncnn, batch: Size) -> None:
    if t.release >= BATCH_AXIS or batch == 1:
        raise NoShortcut("the batch is not what stands in the way")


@lowers("conv")
def as_one_image(t: Ncnn, a: Attrs, x: Value, w: Value, bias: Value | None) -> Value:
    _require_batch(t, x.shape[0])
    return over_one_image(t, a, x, w, bias, t.node.output.shape[2])


def over_one_image(t: Ncnn, a: Attrs, x: Value, w: Value, bias: Value | None, height: Size) -> Value:
    """The samples lie one below the other, each padded to a whole number of strides. Rows that see two are dropped."""
    batch, stride = x.shape[0], a.strides[0]
    padded = x.shape[2] + a.before[0] + a.after[0]
    if a.pad_mode != "constant" or not w.const or not sizes.is_static((-padded % stride, a.before[0], a.after[0])):
        raise NoShortcut("the samples cannot be joined by fixed padding")
    rows = sizes.ceil_div(padded, stride)
    x = t.pad_axis(t.move(x, 0, 1), 2, a.before[0], a.after[0] + -padded % stride)
    image = t.reshape(x, (1, x.shape[0], batch * rows * stride, *x.shape[3:]))
    reach = (w.shape[2] - 1) * a.dilations[0]
    y = t.conv(image, w, bias, **Attrs(a, before=(0, *a.before[1:]), after=(reach, *a.after[1:])))
    return t.move(t.narrow(t.reshape(y, (y.shape[1], batch, rows, *y.shape[3:])), 2, 0, height), 1, 0)


@lowers(*_BATCHED)
def each_sample(t: Ncnn, a: Attrs, *operands: Value | None) -> list[Value]:
    """One layer for each sample. Layers cannot share weights, so the file holds them that many times."""
    op = t.node.op
    (axis, names), batch = _BATCHED[op.name], t.node.outputs[0].shape[_BATCHED[op.name][0]]
    _require_batch(t, batch)
    if not isinstance(batch, int) or not 0 < batch <= _MOST_SAMPLES:
        raise Decline(f"before that release the batch must be fixed, and at most {_MOST_SAMPLES}")
    columns: list[Sequence[Value | None]] = [
        t.split(value, axis, [1] * batch) if value and name.rstrip("?") in names else [value] * batch
        for name, value in zip(op.inputs, operands)
    ]
    results = [as_list(getattr(t, op.name)(*sample, **a)) for sample in zip(*columns)]
    return [t.concat(parts, axis) for parts in zip(*results)]
