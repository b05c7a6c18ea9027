"""Random steps that compute on, move and overwrite tensor elements. Each returns a line of source."""

import torch

from tools.random_graphs.draft import Draft, Value, storage_of


def _partner(draft: Draft, x: Value) -> str:
    """An operand that broadcasts with x: by preference another branch of the graph."""

    def suits(other: Value) -> bool:
        sizes = zip(reversed(x.shape), reversed(other.shape))
        return other is not x and other.tensor.is_floating_point() and all(a == b or 1 in (a, b) for a, b in sizes)

    found = draft.chance(0.7) and draft.find(suits)
    return found.name if found else draft.outside(torch.randn(draft.broadcastable(x.shape)))


def unary(draft: Draft) -> str:
    x = draft.pick()
    return draft.one_of(
        *(f"{x}.{name}()" for name in ("abs", "neg", "exp", "sin", "cos", "erf", "square", "floor", "round", "sign")),
        *(f"({x}.abs() + 0.5).{name}()" for name in ("sqrt", "rsqrt", "log", "reciprocal")),
        f"{x}.clamp({draft.number(-2, 0)}, {draft.number(0.1, 2)})",
        f"{x}.clamp(min={draft.number(-1, 0.5)})",
        f"{x} ** {draft.one_of(2, 3)}",
        f"{draft.number()} - {x}",
        f"{x} * {draft.number()} + {draft.number()}",
        f"{x} / {draft.number(0.2, 4)}",
    )


def binary(draft: Draft) -> str:
    x = draft.pick()
    a, b = draft.rng.sample([x.name, _partner(draft, x)], 2)
    return draft.one_of(
        *(f"{a} {operator} {b}" for operator in "+++--**"),
        f"{a} / ({b}.abs() + 0.5)",
        f"torch.{draft.one_of('maximum', 'minimum')}({a}, {b})",
        f"torch.{draft.one_of('add', 'sub')}({a}, {b}, alpha={draft.number()})",
    )


def reduction(draft: Draft) -> str:
    x = draft.pick()
    axis, keep = draft.axis(x, 2), f"keepdim={draft.chance()}"
    axes = draft.rng.sample(range(x.rank), draft.between(1, min(x.rank, 3)))
    return draft.one_of(
        *(f"{x}.{name}({axes}, {keep})" for name in ("sum", "sum", "mean", "mean", "amax", "amin", "logsumexp")),
        f"{x}.{draft.one_of('var', 'std')}({axis}, unbiased={draft.chance()}, {keep})",
        f"{x}.norm({draft.one_of(1, 2)}, {axis}, {keep})",
        f"{x}.{draft.one_of('max', 'min')}({axis}, {keep})[0]",
        f"{x}.{draft.one_of('argmax', 'argmin')}({axis}, {keep})",
        f"{x}.cumsum({axis})",
        f"{x} - {x}.mean({axes}, keepdim=True)",
    )


def reshape(draft: Draft) -> str:
    x = draft.pick(any_dtype=True)
    shape = x.shape
    for _ in range(draft.between(1, 3)):
        axis = draft.between(0, len(shape) - 1)
        factors = [factor for factor in range(2, shape[axis]) if shape[axis] % factor == 0]
        if factors and draft.chance(0.6):
            factor = draft.one_of(*factors)
            shape[axis : axis + 1] = [factor, shape[axis] // factor]
        elif axis:
            shape[axis - 1 : axis + 1] = [shape[axis - 1] * shape[axis]]
    if draft.chance(0.2):
        draft.rng.shuffle(shape)
    sizes = [f"{x}.size({i})" if x.shape[i : i + 1] == [n] and draft.chance() else str(n) for i, n in enumerate(shape)]
    if draft.chance():
        sizes[draft.between(0, len(sizes) - 1)] = "-1"
    return f"{x}.{draft.one_of('reshape', 'contiguous().view')}({', '.join(sizes)})"


def change_rank(draft: Draft) -> str:
    x = draft.pick(any_dtype=True)
    first = draft.between(0, x.rank - 1)
    return draft.one_of(
        f"{x}.flatten({first}, {draft.between(first, x.rank - 1)})",
        f"{x}.flatten({first})",
        f"{x}.unsqueeze({draft.between(-x.rank - 1, x.rank)})",
        f"{x}.squeeze({x.shape.index(1) if 1 in x.shape else first})",
    )


def permute(draft: Draft) -> str:
    x = draft.pick(range(2, 7), any_dtype=True)
    order = draft.rng.sample(range(x.rank), x.rank)
    line = draft.one_of(f"{x}.permute({order})", f"{x}.transpose({order[0]}, {order[1] - x.rank})")
    return f"{line}.contiguous()" if draft.chance(0.2) else line


def _subscript(draft: Draft, x: Value) -> str:
    """Slices and integers for one or two axes."""
    parts = [":"] * x.rank
    for _ in range(draft.between(1, 2)):
        axis = draft.axis(x, 2)
        size = x.shape[axis]
        start = draft.between(0, size - 1)
        stop = draft.between(start + 1, size)
        parts[axis] = draft.one_of(
            f"{start}:{stop}",
            f"{start - size}:",
            f":{stop - size or size + 3}",
            f"{start % 2}::{draft.between(2, 3)}",
            str(draft.between(-size, size - 1)) if x.rank > 2 else f"{start}:",
        )
    return f"[{', '.join(parts)}]"


def take_slice(draft: Draft) -> str:
    x = draft.pick(any_dtype=True)
    return f"{x}{_subscript(draft, x)}"


def concatenate(draft: Draft) -> str:
    x = draft.pick()
    axis, stacking = draft.axis(x), draft.chance(0.25)
    parts = [x.name]
    for _ in range(draft.between(1, 2)):
        shape = x.shape
        if not stacking and draft.chance(0.4):
            shape[axis] = draft.between(1, 8)
        parts.append(draft.operand(shape))
    draft.rng.shuffle(parts)
    return f"torch.{'stack' if stacking else 'cat'}([{', '.join(parts)}], {axis})"


def split(draft: Draft) -> str:
    x = draft.pick(any_dtype=True)
    axis = draft.axis(x, 2)
    first = draft.between(1, x.shape[axis] - 1)
    return draft.one_of(
        f"{x}.chunk({draft.between(2, 3)}, {axis})",
        f"{x}.split({[first, x.shape[axis] - first]}, {axis})",
        f"{x}.split({first}, {axis})",
        f"{x}.unbind({axis})",
    )


def rearrange(draft: Draft) -> str:
    x = draft.pick(any_dtype=True)
    axis = draft.axis(x, 2)
    repeats = [draft.one_of(1, 1, 2, 3) for _ in x.shape]
    return draft.one_of(
        f"{x}.flip({axis})",
        f"{x}.roll({draft.one_of(-3, -1, 1, 2)}, {axis})",
        f"{x}.repeat({repeats})",
        f"{x}.repeat_interleave({draft.between(2, 3)}, {axis})",
        f"{x}.expand({[draft.between(2, 4), *(-1 if size > 1 else times for size, times in zip(x.shape, repeats))]})",
        f"{x}.{draft.one_of('tril', 'triu')}({draft.between(-1, 1)})",
    )


def index(draft: Draft) -> str:
    x = draft.pick()
    axis = draft.axis(x, 2) % x.rank
    size, count, before = x.shape[axis], draft.between(1, 6), ":, " * axis
    match draft.between(0, 5):
        case 0:
            return f"{x}.index_select({axis}, {draft.outside(torch.randint(size, [count]))})"
        case 1:
            shape = [count if i == axis else n for i, n in enumerate(x.shape)]
            return f"{x}.gather({axis}, {draft.outside(torch.randint(size, shape))})"
        case 2:
            return f"{x}[{before}{list(draft.sizes(count, -size, size - 1))}]"
        case 3:
            return f"{x}.topk({min(count, size)}, {axis}, largest={draft.chance(0.7)})[0]"
        case 4 if axis + 1 < x.rank:
            rows, columns = (draft.constant(torch.randint(n, [count])) for n in x.shape[axis : axis + 2])
            return f"{x}[{before}{rows}, {columns}]"
    return f"{x}[{before}{draft.outside(torch.randint(size, draft.sizes(draft.between(1, 2), 1, 4)))}]"


def _comparison(draft: Draft, x: Value) -> str:
    other = _partner(draft, x) if draft.chance() else draft.number(-0.5, 0.5)
    return f"({x} {draft.one_of('>', '<', '>=', '<=')} {other})"


def compare(draft: Draft) -> str:
    x = draft.pick()
    mask = _comparison(draft, x)
    if draft.chance(0.3):
        return f"{mask} {draft.one_of('&', '|', '^')} {draft.one_of('', '~')}{_comparison(draft, x)}"
    return draft.one_of(mask, mask, mask, f"{mask}.{draft.one_of('any', 'all', 'sum')}({draft.axis(x)})")


def select(draft: Draft) -> str:
    x = draft.pick()
    found = draft.find(lambda value: value.tensor.dtype == torch.bool and value.shape == x.shape)
    mask = found or (
        _comparison(draft, x) if draft.chance(0.7) else draft.outside(torch.rand(draft.broadcastable(x.shape)) < 0.5)
    )
    if draft.chance():
        return f"torch.where({mask}, {x}, {_partner(draft, x) if draft.chance(0.7) else draft.number()})"
    return draft.one_of(f"{x}.masked_fill({mask}, {draft.number()})", f"{x} * {mask}")


def cast(draft: Draft) -> str:
    x = draft.require(lambda value: not value.tensor.is_floating_point())
    return draft.one_of(f"{x}.float()", f"{x} * {draft.number()}", f"{x}.long() + 1", f"{x} == 1")


def write_in_place(draft: Draft) -> str:
    """Overwrite part of an intermediate value, which its earlier views must then show too."""
    protected = {storage_of(value.tensor) for value in draft.inputs}

    def is_writable(value: Value) -> bool:
        tensor = value.tensor
        return tensor.is_floating_point() and storage_of(tensor) not in protected and 0 not in tensor.stride()

    x = draft.require(is_writable)
    view = x.name
    if x.rank > 1 and draft.chance(0.3):
        view += f".transpose({draft.between(0, x.rank - 2)}, -1)"
    if draft.chance(0.85):
        view += _subscript(draft, Value(view, eval(view, {x.name: x.tensor})))
    shape = list(eval(view, {x.name: x.tensor}).shape)
    if draft.chance():
        change = draft.one_of("relu_()", "sigmoid_()", "zero_()", "clamp_(-0.3, 0.4)", f"mul_({draft.number()})")
        return f"{view}.{change}; {x}"
    source = draft.outside(torch.randn(draft.broadcastable(shape))) if draft.chance(0.7) else draft.number()
    if view.endswith("]") and draft.chance(0.6):
        return f"{view} {draft.one_of('=', '=', '+=', '*=')} {source}; {x}"
    return f"{view}.{draft.one_of('add_', 'sub_', 'mul_')}({source}); {x}"


STEPS = {
    unary: 4,
    binary: 10,
    reduction: 5,
    reshape: 6,
    change_rank: 3,
    permute: 6,
    take_slice: 4,
    concatenate: 4,
    split: 3,
    rearrange: 3,
    index: 3,
    compare: 2,
    select: 3,
    cast: 4,
    write_in_place: 4,
}
