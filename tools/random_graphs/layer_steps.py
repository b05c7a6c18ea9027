"""Random steps made of neural network layers. Each returns a line of source; Draft drops those that PyTorch rejects."""

import torch

from tools.random_graphs.draft import Draft, Unfit


def _divisor(draft: Draft, size: int) -> int:
    return draft.one_of(*(divisor for divisor in range(1, size + 1) if size % divisor == 0))


def convolution(draft: Draft) -> str:
    x = draft.pick((3, 4, 5))
    spatial, channels = x.rank - 2, x.shape[1]
    groups = draft.one_of(1, 1, channels, _divisor(draft, channels))
    out = draft.channels() if groups == 1 else groups * draft.one_of(1, 1, 2, 4)
    kernel = draft.sizes(spatial, 1, 4) if draft.chance() else (draft.one_of(1, 3, 3, 5),) * spatial
    stride, dilation = (draft.sizes(spatial, 1, draft.one_of(1, 2, high)) for high in (3, 1))
    padding = tuple(draft.between(0, size // 2) for size in kernel)
    common = f"{channels}, {out}, {kernel}, dilation={dilation}, groups={groups}, bias={draft.chance(0.7)}"
    if draft.chance(0.2):
        extra = tuple(draft.between(0, step - 1) for step in stride)
        layer = f"ConvTranspose{spatial}d({common}, stride={stride}, padding={padding}, output_padding={extra})"
    elif draft.chance(0.15):
        layer = f"Conv{spatial}d({common}, padding='same')"
    else:
        mode = "zeros" if draft.chance(0.8) else draft.one_of("reflect", "replicate", "circular")
        layer = f"Conv{spatial}d({common}, stride={stride}, padding={padding}, padding_mode={mode!r})"
    line = f"{draft.layer(layer)}({x})"
    if draft.chance(0.3):
        line = f"{draft.layer(f'BatchNorm{spatial}d({out})')}({line})"
    return _activate(draft, line) if draft.chance(0.3) else line


def pool(draft: Draft) -> str:
    x = draft.pick((3, 4, 5))
    spatial = x.rank - 2
    if draft.chance(0.3):
        size = tuple(draft.between(1, size) for size in x.shape[2:]) if draft.chance(0.6) else 1
        kind = draft.one_of("Avg", "Max")
        return f"{draft.layer(f'Adaptive{kind}Pool{spatial}d({size})')}({x})"
    kernel = draft.sizes(spatial, 1, 4)
    padding = tuple(draft.between(0, size // 2) for size in kernel)
    common = f"{x}, {kernel}, {draft.sizes(spatial, 1, 3)}, {padding}, ceil_mode={draft.chance(0.3)}"
    if draft.chance():
        return f"F.avg_pool{spatial}d({common}, count_include_pad={draft.chance()})"
    return f"F.max_pool{spatial}d({common}, dilation={draft.sizes(spatial, 1, draft.one_of(1, 1, 2))})"


def channel_norm(draft: Draft) -> str:
    x = draft.pick((2, 3, 4, 5))
    channels, spatial, affine = x.shape[1], max(x.rank - 2, 1), draft.chance(0.7)
    layers = [
        f"BatchNorm{spatial}d({channels}, affine={affine}, eps={draft.one_of(1e-5, 1e-3, 0.1)})",
        f"GroupNorm({_divisor(draft, channels)}, {channels}, affine={affine})",
        f"PReLU({draft.one_of(1, channels)})",
    ]
    if x.rank > 2:
        layers.append(f"InstanceNorm{spatial}d({channels}, affine={affine}, track_running_stats={draft.chance(0.2)})")
    return f"{draft.layer(draft.one_of(*layers))}({x})"


def feature_norm(draft: Draft) -> str:
    x = draft.pick()
    if draft.chance(0.2):
        return f"F.normalize({x}, p={draft.one_of(1, 2, 2)}, dim={draft.axis(x, 2)})"
    shape = x.shape[-draft.one_of(1, 1, 1, 2, 3) :]
    kind = draft.one_of("LayerNorm", "LayerNorm", "RMSNorm")
    layer = f"{kind}({shape}, eps={draft.one_of(1e-5, 1e-6, 1e-2)}, elementwise_affine={draft.chance(0.8)})"
    return f"{draft.layer(layer)}({x})"


def linear(draft: Draft) -> str:
    x = draft.pick()
    line = f"{draft.layer(f'Linear({x.shape[-1]}, {draft.channels()}, bias={draft.chance(0.7)})')}({x})"
    return _activate(draft, line) if draft.chance(0.3) else line


def matmul(draft: Draft) -> str:
    x = draft.pick(range(2, 7))
    batch = draft.broadcastable(x.shape[:-2]) if x.rank > 2 and draft.chance(0.8) else []
    rows, columns, size = *x.shape[-2:], draft.channels()
    match draft.between(0, 5):
        case 0:
            return f"{x} @ {draft.operand(x.shape)}.transpose(-1, -2)"
        case 1:
            return f"{draft.operand([*batch, size, rows])} @ {x}"
        case 2:
            return f"{x} @ {draft.operand([columns])}"
        case 3:
            other = draft.operand([*x.shape[:-2], size, columns])
            return f"torch.einsum('...ik,...jk->...{draft.one_of('ij', 'ji')}', {x}, {other})"
    return f"torch.matmul({x}, {draft.operand([*batch, columns, size])})"


def attention(draft: Draft) -> str:
    query = draft.pick((3, 4))
    *batch, length, width = query.shape
    keys = draft.one_of(length, draft.between(2, 9))
    key = draft.operand([*batch, keys, width])
    if query.rank == 3 and draft.chance(0.4):
        layer = draft.layer(f"MultiheadAttention({width}, {_divisor(draft, width)}, batch_first=True)")
        return f"{layer}({query}, {key}, {key}, need_weights={draft.chance()})[0]"
    value = draft.operand([*batch, keys, draft.one_of(width, draft.channels())])
    if draft.chance(0.3):
        return f"({query} @ {key}.transpose(-2, -1) * {width**-0.5:.4f}).softmax(-1) @ {value}"
    option = draft.one_of("", "", ", is_causal=True", f", scale={draft.number(0.1, 1)}", "mask", "mask")
    if option == "mask":
        mask = torch.randn([*(draft.broadcastable(batch) if draft.chance() else []), length, keys])
        # Every row keeps a key: what a fully masked row gives differs between PyTorch's own kernels.
        allowed = (mask > -0.5) | (mask == mask.amax(-1, keepdim=True))
        option = f", attn_mask={draft.outside(draft.one_of(mask, allowed))}"
    return f"F.scaled_dot_product_attention({query}, {key}, {value}{option})"


def recurrence(draft: Draft) -> str:
    x = draft.pick((3,))
    options = f"num_layers={draft.one_of(1, 1, 2)}, batch_first={draft.chance()}, bidirectional={draft.chance()}"
    layer = f"{draft.one_of('LSTM', 'GRU', 'RNN')}({x.shape[-1]}, {draft.channels()}, {options})"
    return f"{draft.layer(layer)}({x})[0]"


def _activate(draft: Draft, source: str) -> str:
    plain = ["relu", "relu", "relu6", "gelu", "silu", "mish", "hardswish", "hardsigmoid", "selu", "softplus"]
    plain += ["softsign", "logsigmoid", "sigmoid", "tanh"]
    tuned = [
        f"F.leaky_relu({source}, {draft.number(0.01, 0.5)})",
        f"F.elu({source}, {draft.number(0.5, 2)})",
        f"F.celu({source}, {draft.number(0.5, 2)})",
        f"F.gelu({source}, approximate='tanh')",
        f"F.hardtanh({source}, {draft.number(-2, -0.1)}, {draft.number(0.1, 2)})",
    ]
    return draft.one_of(*(f"F.{name}({source})" for name in plain), *tuned)


def activation(draft: Draft) -> str:
    return _activate(draft, draft.pick().name)


def softmax(draft: Draft) -> str:
    x = draft.pick()
    return f"F.{draft.one_of('softmax', 'softmax', 'log_softmax', 'glu')}({x}, {draft.axis(x, 2)})"


def pad(draft: Draft) -> str:
    x = draft.pick()
    if x.rank in (3, 4, 5) and draft.chance():
        mode = draft.one_of("reflect", "replicate", "circular")
        return f"F.pad({x}, {draft.sizes(2 * (x.rank - 2), 0, 2)}, mode={mode!r})"
    amounts = draft.sizes(2 * draft.between(1, x.rank), draft.one_of(0, 0, 0, -1), 2)
    return f"F.pad({x}, {amounts}, value={draft.one_of(0.0, draft.number())})"


def resize(draft: Draft) -> str:
    x = draft.pick((3, 4, 5))
    smooth = {3: ["linear"], 4: ["bilinear", "bilinear", "bicubic"], 5: ["trilinear"]}[x.rank]
    mode = draft.one_of("nearest", "nearest", "nearest-exact", "area", *smooth, *smooth)
    scale = draft.one_of(2.0, 2.0, 3.0, 0.5, 1.5, 0.75)
    amount = f"scale_factor={scale}" if draft.chance() else f"size={draft.sizes(x.rank - 2, 1, 14)}"
    corners = f", align_corners={draft.chance()}" if mode in smooth else ""
    return f"F.interpolate({x}, {amount}, mode={mode!r}{corners})"


def shuffle(draft: Draft) -> str:
    x = draft.pick((4,))
    groups = _divisor(draft, x.shape[1])
    if groups == 1:
        raise Unfit
    return draft.one_of(f"F.pixel_shuffle({x}, 2)", f"F.pixel_unshuffle({x}, 2)", f"F.channel_shuffle({x}, {groups})")


STEPS = {
    convolution: 14,
    pool: 7,
    channel_norm: 5,
    feature_norm: 3,
    linear: 4,
    matmul: 4,
    attention: 4,
    recurrence: 1,
    activation: 6,
    softmax: 3,
    pad: 3,
    resize: 5,
    shuffle: 3,
}
