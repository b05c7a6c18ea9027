"""Less common products, and linear systems. No target has a solver, so elimination is unrolled."""

from __future__ import annotations

import functools

import numpy as np

from netferry.errors import Decline
from netferry.ir import Size, Value, facts, sizes
from netferry.ops import Builder
from netferry.ops.compose import matrices
from netferry.ops.compose.einsum import einsum
from netferry.ops.declaration import broadcast
from netferry.readers.pytorch.aten import products, reductions, scans
from netferry.readers.pytorch.aten.arithmetic import binary
from netferry.readers.pytorch.aten.operands import FLOAT, Ints, Operand, Values, at_least, floating, promote
from netferry.readers.pytorch.aten.table import imports

_LARGEST_SYSTEM = 128


@imports("dot")
def _dot(b: Builder, self: Value, tensor: Value) -> Value:
    return b.reduce_sum(b.mul(self, tensor), [0])


@imports("mv")
def _mv(b: Builder, self: Value, vec: Value) -> Value:
    return matrices.matmul(b, self, vec)


@imports("addmv")
def _addmv(b: Builder, self: Value, mat: Value, vec: Value, beta: Operand = 1, alpha: Operand = 1) -> Value:
    return products.accumulated(b, self, _mv(b, mat, vec), beta, alpha)


@imports("addr")
def _addr(b: Builder, self: Value, vec1: Value, vec2: Value, beta: Operand = 1, alpha: Operand = 1) -> Value:
    x, product = promote(b, self, products.outer(b, vec1, vec2))
    return products.accumulated(b, x, product, beta, alpha)


@imports("addbmm")
def _addbmm(b: Builder, self: Value, batch1: Value, batch2: Value, beta: Operand = 1, alpha: Operand = 1) -> Value:
    return products.accumulated(b, self, _tensordot(b, batch1, batch2, [0, 2], [0, 1]), beta, alpha)


@imports("tensordot")
def _tensordot(b: Builder, self: Value, other: Value, dims_self: Ints, dims_other: Ints) -> Value:
    letters = [chr(code) for code in range(ord("A"), ord("A") + self.rank + other.rank)]
    mine, theirs = letters[: self.rank], letters[self.rank :]
    for first, second in zip(dims_self, dims_other, strict=True):
        theirs[second] = mine[first]
    free = [letter for letter in mine + theirs if (letter in mine) != (letter in theirs)]
    return einsum(b, f"{''.join(mine)},{''.join(theirs)}->{''.join(free)}", [self, other])


@imports("inner vdot")
def _inner(b: Builder, self: Value, other: Value) -> Value:
    return _tensordot(b, self, other, [-1], [-1]) if self.rank and other.rank else binary(b, "mul", self, other)


@imports("linalg_vecdot")
def _vecdot(b: Builder, x: Value, y: Value, dim: int = -1) -> Value:
    return reductions.total(b, "reduce_sum", b.mul(x, y), [dim])


@imports("bilinear")
def _bilinear(b: Builder, input1: Value, input2: Value, weight: Value, bias: Value | None = None) -> Value:
    halfway = b.unflatten(b.linear(input2, b.flatten(weight, 0, 2)), -1, weight.shape[:2])
    y = b.reduce_sum(b.mul(halfway, b.unsqueeze(input1, -2)), [-1])
    return y if bias is None else b.add(y, bias)


@imports("kron")
def _kron(b: Builder, self: Value, other: Value) -> Value:
    rank = max(self.rank, other.rank)
    x, y = (at_least(b, operand, rank) for operand in promote(b, self, other))
    product = binary(b, "mul", b.unsqueeze(x, *range(1, 2 * rank, 2)), b.unsqueeze(y, *range(0, 2 * rank, 2)))
    return b.reshape(product, [n * m for n, m in zip(x.shape, y.shape)])


@imports("linalg_cross")
def _linalg_cross(b: Builder, self: Value, other: Value, dim: int = -1) -> Value:
    first, second = (b.mul(matrices.roll(b, self, n, dim), matrices.roll(b, other, -n, dim)) for n in (-1, 1))
    return b.sub(first, second)


@imports("cross")
def _cross(b: Builder, self: Value, other: Value, dim: int | None = None) -> Value:
    return _linalg_cross(b, self, other, self.shape.index(3) if dim is None else dim)


@imports("trace")
def _trace(b: Builder, self: Value) -> Value:
    return reductions.total(b, "reduce_sum", matrices.diagonal(b, self))


@imports("chain_matmul")
def _chain_matmul(b: Builder, matrices: Values) -> Value:
    return _multi_dot(b, matrices)


@imports("linalg_multi_dot")
def _multi_dot(b: Builder, tensors: Values) -> Value:
    return functools.reduce(functools.partial(matrices.matmul, b), tensors)


@imports("linalg_vander")
def _vander(b: Builder, x: Value, N: Size | None = None) -> Value:
    count = x.shape[-1] if N is None else N
    columns = b.expand(b.unsqueeze(at_least(b, x, 1), -1), [count - 1])
    return b.pad_axis(scans.cumprod(b, columns, -1), -1, 1, 0, value=1)


@imports("cov")
def _cov(b: Builder, self: Value, correction: int = 1, fweights: None = None, aweights: None = None) -> Value:
    rows = at_least(b, floating(b, self), 2)
    centred = b.sub(rows, b.reduce_mean(rows, [1], True))
    y = b.div(b.matmul(centred, b.swap(centred)), sizes.maximum(rows.shape[1] - correction, 0))
    return b.reshape(y, ()) if y.shape[0] == 1 else y


@imports("corrcoef")
def _corrcoef(b: Builder, self: Value) -> Value:
    covariance = _cov(b, self)
    if not covariance.rank:
        return b.div(covariance, covariance)
    spread = b.sqrt(matrices.diagonal(b, covariance))
    return b.clip(b.div(b.div(covariance, spread), b.unsqueeze(spread, 1)), -1, 1)


@imports("matrix_power linalg_matrix_power")
def _matrix_power(b: Builder, self: Value, n: int) -> Value:
    if n < 0:
        return _matrix_power(b, _inverse(b, self), -n)
    if n <= 1:
        return self if n else _identity(b, self)
    half = _matrix_power(b, b.matmul(self, self), n // 2)
    return b.matmul(half, self) if n % 2 else half


def _identity(b: Builder, like: Value) -> Value:
    return b.expand(matrices.eye(b, like.shape[-1], like.shape[-1], like.dtype), like.shape)


def _order(matrix: Value) -> int:
    order = facts.fixed(matrix.shape[-1], "the size of a linear system")
    if order > _LARGEST_SYSTEM:
        raise Decline(f"elimination is unrolled, so the matrix may have at most {_LARGEST_SYSTEM} rows, not {order}")
    return order


def _eliminate(b: Builder, system: Value, order: int) -> tuple[Value, Value]:
    """Gauss-Jordan with row pivoting: what is left of the right-hand sides, and factors of the determinant."""
    rows, factors = b.unsqueeze(b.iota(order), 1), [b.full((*system.shape[:-2], 1), 1, system.dtype)]
    for step in range(order):
        best = b.add(b.argmax(b.abs(b.slice(b.narrow(system, -1, 0, 1), -2, step, order)), -2, True), step)
        chosen = b.eq(rows, best)
        pivot_row = b.reduce_sum(b.mul(system, b.cast(chosen, system.dtype)), [-2], True)
        system = b.where(chosen, b.narrow(system, -2, step, 1), system)
        pivot, rest = b.narrow(pivot_row, -1, 0, 1), b.python_slice(pivot_row, -1, 1, None)
        factors.append(b.squeeze(b.where(b.eq(best, step), pivot, b.neg(pivot)), -1))
        if rest.shape[-1] == 0:
            break
        # A singular matrix has a zero determinant, whatever the later steps give; they need only stay finite.
        rest = b.div(rest, b.add(pivot, b.cast(b.eq(pivot, 0), pivot.dtype)))
        column, others = b.split(system, -1, [1, rest.shape[-1]])
        system = b.where(b.eq(rows, step), rest, b.sub(others, b.mul(column, rest)))
    return system, b.concat(factors, -1)


def _solved(b: Builder, matrix: Value, sides: Value, left: bool = True) -> Value:
    if not left:
        return b.swap(_solved(b, b.swap(matrix), b.swap(sides)))
    if matrix.const is not None and sides.const is not None:
        return b.const(
            np.linalg.solve(*[x.array().astype(np.float64) for x in (matrix.const, sides.const)]), sides.dtype
        )
    batch = (*broadcast(matrix.shape[:-2], sides.shape[:-2]), 1, 1)
    if 0 in sides.shape:
        return b.expand(sides, batch)
    return _eliminate(b, b.concat([b.expand(matrix, batch), b.expand(sides, batch)], -1), _order(matrix))[0]


@imports("inverse")
def _inverse(b: Builder, self: Value) -> Value:
    return _solved(b, self, _identity(b, self))


@imports("linalg_inv")
def _linalg_inv(b: Builder, A: Value) -> Value:
    return _inverse(b, A)


def _first_zero_pivot(b: Builder, matrix: Value) -> Value:
    """LAPACK's `info`: the number of the first pivot that is zero, or 0."""
    zero = b.cast(b.eq(_eliminate(b, matrix, _order(matrix))[1], 0), FLOAT)
    return b.cast(b.argmax(zero, -1), np.int32)


@imports("linalg_inv_ex")
def _linalg_inv_ex(b: Builder, A: Value, check_errors: bool = False) -> list[Value]:
    return [_inverse(b, A), _first_zero_pivot(b, A)]


@imports("linalg_solve")
def _solve(b: Builder, A: Value, B: Value, left: bool = True) -> Value:
    if B.rank == 1 or B.shape == A.shape[:-1]:
        return b.squeeze(_solved(b, A, b.unsqueeze(B, -1), left), -1)
    return _solved(b, A, B, left)


@imports("linalg_solve_ex")
def _solve_ex(b: Builder, A: Value, B: Value, left: bool = True, check_errors: bool = False) -> list[Value]:
    return [_solve(b, A, B, left), _first_zero_pivot(b, A)]


def _triangle(b: Builder, x: Value, upper: bool, unit: bool = False) -> Value:
    kept = matrices.triu(b, x, int(unit)) if upper else matrices.tril(b, x, -int(unit))
    return b.add(kept, _identity(b, x)) if unit else kept


@imports("linalg_solve_triangular")
def _solve_triangular(
    b: Builder, self: Value, B: Value, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    return _solved(b, _triangle(b, self, upper, unitriangular), B, left)


@imports("linalg_tensorinv")
def _tensorinv(b: Builder, self: Value, ind: int = 2) -> Value:
    side = sizes.product(self.shape[ind:])
    return b.reshape(_inverse(b, b.reshape(self, (side, side))), self.shape[ind:] + self.shape[:ind])


@imports("linalg_det")
def _det(b: Builder, A: Value) -> Value:
    return b.reduce_prod(_eliminate(b, A, _order(A))[1], [-1])


@imports("linalg_slogdet")
def _slogdet(b: Builder, A: Value) -> list[Value]:
    factors = _eliminate(b, A, _order(A))[1]
    return [b.reduce_prod(b.sign(factors), [-1]), b.reduce_sum(b.log(b.abs(factors)), [-1])]


@imports("det")
def _old_det(b: Builder, self: Value) -> Value:
    return _det(b, self)


@imports("slogdet")
def _old_slogdet(b: Builder, self: Value) -> list[Value]:
    return _slogdet(b, self)


@imports("logdet")
def _logdet(b: Builder, self: Value) -> Value:
    sign, magnitude = _slogdet(b, self)
    return b.add(magnitude, b.log(sign))


@imports("linalg_cholesky cholesky")
def _cholesky(b: Builder, self: Value, upper: bool = False) -> Value:
    rest, columns, order = b.swap(self) if upper else self, [], _order(self)
    for step in range(order):
        first = b.narrow(rest, -1, 0, 1)
        column = b.div(first, b.sqrt(b.narrow(first, -2, 0, 1)))
        columns.append(b.pad_axis(column, -2, step, 0))
        rest = b.python_slice(b.python_slice(b.sub(rest, b.mul(column, b.swap(column))), -1, 1, None), -2, 1, None)
    lower = b.concat(columns, -1) if columns else self
    return b.swap(lower) if upper else lower


@imports("cholesky_solve")
def _cholesky_solve(b: Builder, self: Value, input2: Value, upper: bool = False) -> Value:
    lower = _triangle(b, b.swap(input2) if upper else input2, False)
    return _solved(b, b.swap(lower), _solved(b, lower, self))


@imports("cholesky_inverse")
def _cholesky_inverse(b: Builder, self: Value, upper: bool = False) -> Value:
    return _cholesky_solve(b, _identity(b, self), self, upper)


@imports("triangular_solve")
def _triangular_solve(
    b: Builder, self: Value, A: Value, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> list[Value]:
    triangle = _triangle(b, A, upper, unitriangular)
    y = _solved(b, b.swap(triangle) if transpose else triangle, self)
    return [y, b.expand(A, (*y.shape[:-2], 1, 1))]


@imports("linalg_tensorsolve")
def _tensorsolve(b: Builder, self: Value, other: Value, dims: Ints | None = None) -> Value:
    last = [b.axis(dim, self.rank) for dim in dims or ()]
    x, side = (
        b.transpose(self, [axis for axis in range(self.rank) if axis not in last] + last),
        sizes.product(other.shape),
    )
    return b.reshape(_solved(b, b.reshape(x, (side, side)), b.reshape(other, (side, 1))), x.shape[other.rank :])
