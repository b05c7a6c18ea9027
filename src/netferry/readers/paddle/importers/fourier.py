"""Fourier transforms, and the complex tensors between them, which are held as two real ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from netferry.errors import Decline
from netferry.ir import Size, Value, sizes
from netferry.ops.compose import spectral
from netferry.readers.paddle.importers.table import IMPORTERS, Context, imports

# Ops that treat the two parts alike, and ops whose importers take complex operands.
_PARTWISE = ("assign", "reshape", "roll", "slice", "squeeze", "transpose", "unsqueeze")
_AWARE = ("as_real", "conj", "fft_c2c", "fft_c2r", "imag", "real")


class Complex:
    def __init__(self, real: Value, imag: Value) -> None:
        self.real, self.imag = real, imag


def on_complex(b: Context, kind: str, operands: Sequence[Any], attrs: dict[str, Any]) -> tuple[Any, ...]:
    """Import an op that has a complex operand."""
    z, *others = operands
    if kind in _AWARE:
        return IMPORTERS[kind](b, operands, attrs)
    if kind in _PARTWISE or (kind == "scale" and not attrs.get("bias")):
        return (Complex(*(IMPORTERS[kind](b, [part, *others], attrs)[0] for part in (z.real, z.imag))),)
    if kind == "abs":
        return (b.sqrt(b.add(b.mul(z.real, z.real), b.mul(z.imag, z.imag))),)
    if kind == "angle":
        return (b.atan2(z.imag, z.real),)
    if kind == "multiply" and all(isinstance(operand, Complex) for operand in operands):
        [w] = others
        real = b.sub(b.mul(z.real, w.real), b.mul(z.imag, w.imag))
        return (Complex(real, b.add(b.mul(z.real, w.imag), b.mul(z.imag, w.real))),)
    raise Decline("it is not supported on complex tensors; apply it to the real and imaginary parts")


@imports("complex")
def complex_(b: Context, real: Value, imag: Value) -> Complex:
    return Complex(*b.broadcast_all(real, imag))


@imports("as_complex")
def as_complex(b: Context, x: Value) -> Complex:
    return Complex(*b.unstack(x, -1))


@imports("as_real")
def as_real(b: Context, z: Complex) -> Value:
    return b.stack([z.real, z.imag], -1)


@imports("real")
def real_part(b: Context, z: Complex) -> Value:
    return z.real


@imports("imag")
def imaginary_part(b: Context, z: Complex) -> Value:
    return z.imag


@imports("conj")
def conj(b: Context, z: Complex | Value) -> Complex | Value:
    return Complex(z.real, b.neg(z.imag)) if isinstance(z, Complex) else z


def _normalised(b: Context, x: Value, lengths: Sequence[Size], normalization: str, forward: bool) -> Value:
    count = b.const(sizes.product(lengths), x.dtype)
    if normalization == "ortho":
        return b.div(x, b.sqrt(count))
    return b.div(x, count) if (normalization == "forward") == forward else x


def _transformed(b: Context, z: Complex, axes: Sequence[int], forward: bool) -> Complex:
    for axis in axes:
        z = Complex(*spectral.dft(b, z.real, z.imag, axis, z.real.shape[axis], not forward))
    return z


@imports("fft_c2c")
def fft_c2c(b: Context, z: Complex, *, axes: list[int], normalization: str, forward: bool) -> Complex:
    y, lengths = _transformed(b, z, axes, forward), [z.real.shape[axis] for axis in axes]
    return Complex(*(_normalised(b, part, lengths, normalization, forward) for part in (y.real, y.imag)))


@imports("fft_r2c")
def fft_r2c(b: Context, x: Value, *, axes: list[int], normalization: str, forward: bool, onesided: bool) -> Complex:
    x = _normalised(b, x, [x.shape[axis] for axis in axes], normalization, forward)
    z = Complex(*spectral.dft(b, x, None, axes[-1], x.shape[axes[-1]], not forward, onesided))
    return _transformed(b, z, axes[:-1], forward)


@imports("fft_c2r")
def fft_c2r(
    b: Context, z: Complex, *, axes: list[int], normalization: str, forward: bool, last_dim_size: int = 0
) -> Value:
    z = _transformed(b, z, axes[:-1], forward)
    y = spectral.hermitian_dft(
        b, z.real, z.imag, axes[-1], last_dim_size or 2 * (z.real.shape[axes[-1]] - 1), not forward
    )
    return _normalised(b, y, [y.shape[axis] for axis in axes], normalization, forward)
