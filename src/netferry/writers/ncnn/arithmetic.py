"""Elementwise arithmetic and activations. They run on a blob in whatever layout it has."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netferry.errors import Decline
from netferry.formats.ncnn_layers import Binary, Param, Unary
from netferry.ir import Attrs, Value, sizes
from netferry.ops.declaration import broadcast
from netferry.writers.lowering import NoShortcut
from netferry.writers.ncnn import views
from netferry.writers.ncnn.net import Blob, Weight
from netferry.writers.ncnn.ranges import Range, is_never_negative, is_positive
from netferry.writers.ncnn.target import LARGEST, Ncnn, check_exact, is_writable, lowers
from netferry.writers.ncnn.views import View

_UNARY = {code.name.lower(): code for code in Unary}
# op -> its BinaryOp, and the one that takes the operands swapped
_BINARY = {
    "add": (Binary.ADD, Binary.ADD),
    "sub": (Binary.SUB, Binary.RSUB),
    "mul": (Binary.MUL, Binary.MUL),
    "div": (Binary.DIV, Binary.RDIV),
    "maximum": (Binary.MAX, Binary.MAX),
    "minimum": (Binary.MIN, Binary.MIN),
    "pow": (Binary.POW, Binary.RPOW),
    "atan2": (Binary.ATAN2, Binary.RATAN2),
    "fmod": (Binary.FMOD, Binary.RFMOD),
}
_ACTIVATIONS = {"relu": "ReLU", "sigmoid": "Sigmoid", "silu": "Swish", "tanh": "TanH", "mish": "Mish", "erf": "Erf"}
_LOWERED_OTHERWISE = ("square", "tanh", "sqrt", "rsqrt", "log10", "log", "reciprocal", "atan")
_LONGEST_PRODUCT = 64
# Half of float32's 24 binary digits.
_HALF_DIGITS = 1 << 12


def unary(t: Ncnn, x: Value, type: str, **params: Param) -> View:
    view = t.view(x)
    blob = view.blob
    layout = views.Layout(tuple((axis,) for axis in range(len(blob.shape))), blob.batched)
    shape = t.fewer_axes(layout, blob.shape, (), type, **params).stored_shape(blob.shape)
    return view._replace(blob=t.layer(type, [t.reshape_blob(blob, shape, blob.batched)], shape, **params))


def unary_code(t: Ncnn, x: Value, name: str) -> View:
    return unary(t, x, "UnaryOp", op_type=_UNARY[name])


def binary(t: Ncnn, name: str, x: Value, y: Value) -> View:
    shape = broadcast(x.shape, y.shape)
    for swapped, (tensor, other) in enumerate(((x, y), (y, x))):
        number = other.scalar()
        # With a scalar, ncnn multiplies by the reciprocal instead of dividing, which rounds differently.
        if is_writable(number) and (name != "div" or swapped):
            if other.const is not None and other.dtype.kind in "iu":
                check_exact(other.const.array())
            view = unary(t, tensor, "BinaryOp", op_type=_BINARY[name][swapped], with_scalar=True, b=float(number))
            return view.reshaped(shape)
    x, y = (t.align(value, len(shape) - value.rank, len(shape)) for value in (x, y))
    code = _BINARY[name][0]
    if x.shape == y.shape:
        lead = min((t.view(value) for value in (x, y) if not value.const), key=lambda view: len(view.perm))
        blobs = [_like(t, x, lead), _like(t, y, lead)]
        return lead._replace(blob=t.layer("BinaryOp", blobs, blobs[0].shape, op_type=code))
    roles = [None if n == 1 else (mine != 1, theirs != 1) for n, mine, theirs in zip(shape, x.shape, y.shape)]
    larger = max((x, y), key=lambda value: (not value.const, sizes.example(sizes.product(value.shape)) or 0))
    layout = t.layout(larger, roles, [(True, True), (True, False), (False, True)])
    blobs = [t.fetch(x, layout), t.fetch(y, layout)]
    blobs = [_channel_vector(blob, other) for blob, other in zip(blobs, blobs[::-1])]
    blob = t.layer("BinaryOp", blobs, layout.stored_shape(shape), op_type=code)
    return layout.view(blob, shape)


def quotient(t: Ncnn, x: Value, y: Value) -> Value:
    """ncnn's own division: within a few units in the last place, for a finite divisor that is not zero."""
    return t.held(binary(t, "div", x, y))


def _channel_vector(blob: Blob, other: Blob) -> Blob:
    """ncnn broadcasts a vector along the outermost axis when their lengths agree, which saves its Reshape."""
    source = blob.layer.inputs[0] if blob.layer is not None and blob.layer.type == "Reshape" else blob
    fits = source.shape == other.shape[:1] == blob.shape[:1] and not (blob.batched or other.batched)
    return source if fits and any(size != 1 for size in other.shape[1:]) else blob


def _like(t: Ncnn, value: Value, lead: View) -> Blob:
    """The value in a blob whose elements lie as those of `lead` do."""
    if not lead.perm:
        return t.get(value, lead.blob.shape, batched=lead.blob.batched)
    pieces = t.reshape(value, [lead.factors[axis] for axis in lead.perm])
    return t.get(pieces, lead.blob.shape, views.inverted(lead.perm), lead.blob.batched)


def require_exact(*operands: Value) -> None:
    """A dtype's largest and smallest integers may serve as bounds, but arithmetic on them would be wrong."""
    for operand in operands:
        if operand.const is not None and operand.dtype.kind in "iu":
            check_exact(operand.const.array(), as_bounds=False)


def wrapped(t: Ncnn, view: View, dtype: np.dtype) -> View:
    """Integers of 8 and 16 bits overflow in real models, so their results are brought back into range."""
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        return view
    span, x = 1 << 8 * dtype.itemsize, t.held(view)
    return t.view(t.sub(x, t.mul(t.floor(t.mul(t.sub(x, np.iinfo(dtype).min), 1 / span)), span)))


@lowers(*_ACTIVATIONS)
def activation(t: Ncnn, a: Attrs, x: Value) -> View:
    return unary(t, x, _ACTIVATIONS[t.node.op.name])


@lowers(*(name for name in _UNARY if name not in _LOWERED_OTHERWISE))
def unary_op(t: Ncnn, a: Attrs, x: Value) -> View:
    name = t.node.op.name
    view = unary_code(t, x, name)
    return wrapped(t, view, x.dtype) if name == "neg" else view


@lowers("add", "sub", "mul", "maximum", "minimum")
def binary_op(t: Ncnn, a: Attrs, x: Value, y: Value) -> View:
    name = t.node.op.name
    if name in ("maximum", "minimum"):
        return binary(t, name, x, y)
    require_exact(x, y)
    if name == "mul" and x.dtype.kind in "iu" and x.dtype.itemsize == 2 and abs(y.scalar() or 256) > 255:
        # The whole product would pass 2^24 before it wraps, so y is taken a byte at a time.
        upper = t.floor(t.mul(t.as_float(y), 1 / 256))
        lower = t.sub(t.as_float(y), t.mul(upper, 256))
        high, low = (t.held(wrapped(t, t.view(t.mul(t.as_float(x), part)), x.dtype)) for part in (upper, lower))
        shifted = t.held(wrapped(t, t.view(t.mul(high, 256)), x.dtype))
        return wrapped(t, t.view(t.add(shifted, low)), x.dtype)
    return wrapped(t, binary(t, name, x, y), x.dtype)


@lowers("pow")
def power(t: Ncnn, a: Attrs, x: Value, y: Value) -> View | Value:
    """ncnn's pow is exp(y * log(x)), which is wrong for every base that is not positive."""
    exponent, shape = y.scalar(), broadcast(x.shape, y.shape)
    if exponent == 2 and x.dtype.itemsize > 2:
        return unary_code(t, x, "square").reshaped(shape)
    if is_small_power(x, y):
        return t.reshape(_small_power(t, x, exponent), shape)
    if x.const is not None and x.dtype.kind == "f" and (x.const.array() > 0).all():
        return t.exp(t.mul(y, t.log(x)))
    base, power = t.as_float(x), t.as_float(y)
    if x.dtype.kind == "f" and t.ranges[x] == t.ranges[y] == Range.FINITE and is_never_negative(x):
        logarithm = t.log(base) if is_positive(x) else t.maximum(t.log(base), -1e30)
        return t.cast(t.exp(t.mul(power, logarithm)), x.dtype)
    # log(0) is kept finite, so that 0 ** 0 is 1.
    result = t.exp(t.mul(power, t.maximum(t.log(t.abs(base)), -1e30)))
    negative = t.as_float(t.lt(base, 0))
    odd = t.abs(t.sub(power, t.mul(t.round(t.mul(power, 0.5)), 2)))
    result = t.mul(result, t.sub(1, t.mul(t.mul(negative, t.floor(odd)), 2)))
    # The root is 0, or NaN where a negative base meets a fractional exponent.
    result = t.add(result, t.sqrt(t.neg(t.mul(negative, t.as_float(t.ne(t.round(power), power))))))
    if t.ranges[x] == Range.NAN:
        # The maximum above dropped a NaN in the base.
        result = t.add(result, t.sqrt(t.neg(t.as_float(t.logical_and(t.isnan(base), t.ne(power, 0))))))
    return t.cast(result, x.dtype)


def is_small_power(x: Value, y: Value) -> bool:
    exponent = y.scalar()
    small = exponent is not None and abs(exponent) <= _LONGEST_PRODUCT and (2 * exponent) % 1 == 0
    return small and (exponent >= 0 or x.dtype.kind == "f")


def _small_power(t: Ncnn, x: Value, exponent: float) -> Value:
    if exponent < 0:
        return t.reciprocal(_small_power(t, x, -exponent))
    if exponent in (0, 0.5, 1):
        return t.full_like(x, 1) if exponent == 0 else x if exponent == 1 else t.sqrt(x)
    if exponent % 1:
        return t.mul(_small_power(t, x, exponent - 0.5), t.sqrt(x))
    if exponent % 2:
        return t.mul(_small_power(t, x, exponent - 1), x)
    half = _small_power(t, x, exponent // 2)
    return t.mul(half, half)


@lowers("trunc_div")
def trunc_div(t: Ncnn, a: Attrs, x: Value, y: Value) -> Value:
    if x.dtype.kind != "f":
        raise NoShortcut("the operands are not floats")
    return t.round(t.div(t.sub(x, t.fmod(x, y)), y))


@lowers("fmod")
def fmod(t: Ncnn, a: Attrs, x: Value, y: Value) -> View | Value:
    """ncnn's own rounds q * y, so next to a whole quotient q it is off by the divisor. Here that product is four, each
    of 12 bits by 12 and so exact, for quotients up to 2^21.
    """
    if x.dtype.kind != "f":
        raise NoShortcut("the operands are not floats")
    if t.ranges[y] != Range.FINITE:
        return binary(t, "fmod", x, y)
    dtype, x = x.dtype, t.as_float(x)
    rest, divisor = t.abs(x), t.abs(t.as_float(y))
    count = t.floor(quotient(t, rest, divisor))
    many = t.mul(t.floor(t.mul(count, 1 / _HALF_DIGITS)), _HALF_DIGITS)
    # Adding the divisor rounds the lower half of the small copy's digits away.
    small = t.mul(divisor, 1 / _HALF_DIGITS)
    rounded = t.add(divisor, small)
    upper = t.mul(t.sub(rounded, t.sub(rounded, small)), _HALF_DIGITS)
    for times in (many, t.sub(count, many)):
        for part in (upper, t.sub(divisor, upper)):
            rest = t.sub(rest, t.mul(times, part))
    # The quotient may be off by one.
    rest = t.add(rest, t.mul(t.sub(t.as_float(t.lt(rest, 0)), t.as_float(t.ge(rest, divisor))), divisor))
    return t.cast(t.mul(rest, t.sub(1, t.mul(t.as_float(t.lt(x, 0)), 2))), dtype)


@lowers("softplus")
def softplus(t: Ncnn, a: Attrs, x: Value) -> Value:
    """ncnn's overflows, and rounds small results away. The exact one lies above x, and between e - e * e and e."""
    capped = t.minimum(x, 30)
    e = t.exp(capped)
    native = t.minimum(t.held(unary(t, capped, "Softplus"), x.dtype), e)
    return t.maximum(t.maximum(native, t.mul(e, t.sub(1, e))), x)


@lowers("leaky_relu")
def leaky_relu(t: Ncnn, a: Attrs, x: Value) -> View:
    return unary(t, x, "ReLU", slope=a.slope)


@lowers("clip")
def clip(t: Ncnn, a: Attrs, x: Value) -> View:
    low, high = (max(a.min, -LARGEST), min(a.max, LARGEST)) if t.ranges[x] == Range.FINITE else (a.min, a.max)
    return unary(t, x, "Clip", min=min(low, high), max=high)


@lowers("hardsigmoid", "hardswish")
def hard_activation(t: Ncnn, a: Attrs, x: Value) -> View:
    if a.alpha <= 0:
        raise Decline("ncnn's layer needs a positive slope")
    return unary(t, x, "HardSigmoid" if t.node.op.name == "hardsigmoid" else "HardSwish", alpha=a.alpha, beta=a.beta)


@lowers("elu", "celu")
def elu(t: Ncnn, a: Attrs, x: Value) -> View:
    return unary(t, x, t.node.op.name.upper(), alpha=a.alpha)


@lowers("selu")
def selu(t: Ncnn, a: Attrs, x: Value) -> View:
    return unary(t, x, "SELU", alpha=a.alpha, **{"lambda": a.scale})


@lowers("gelu")
def gelu(t: Ncnn, a: Attrs, x: Value) -> View:
    return unary(t, x, "GELU", fast_gelu=a.approximate)


@lowers("prelu")
def prelu(t: Ncnn, a: Attrs, x: Value, slope: Value) -> View:
    if slope.scalar() is not None:
        return unary(t, x, "ReLU", slope=float(slope.scalar())).reshaped(t.node.output.shape)
    if t.node.output.shape != x.shape:
        raise Decline("ncnn's PReLU does not broadcast its input")
    layout = channels_first(t, x, slope)
    layout = t.fewer_axes(layout, x.shape, layout.groups[layout.batched], "PReLU")
    return t.layer_in(layout, "PReLU", x, [Weight(t.weight(slope))], num_slope=t.weight(slope).size)


def channels_first(t: Ncnn, x: Value, vector: Value) -> views.Layout:
    """The layout of `x`, if its outermost blob axis is the one along which the constant `vector` varies."""
    varying: Sequence[int] = [axis for axis, n in enumerate(vector.shape, x.rank - vector.rank) if n != 1]
    layout = t.layout_along(x, *varying) if len(varying) == 1 and vector.const else None
    if layout is None or layout.position(varying[0]) != 0:
        raise Decline("ncnn's layer needs one constant for each channel")
    return layout
