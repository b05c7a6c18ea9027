"""Modules that keep state, each in another way."""

import collections

import torch
from torch import nn


class Streaming(nn.Module):
    """A causal convolution that rebinds its buffer."""

    def __init__(self, channels=3, width=6, dilation=1):
        super().__init__()
        self.conv, self.kept = nn.Conv1d(channels, width, 3, dilation=dilation), 2 * dilation
        self.register_buffer("past", torch.randn(1, channels, self.kept))

    def forward(self, x):
        x = torch.cat([self.past, x], 2)
        self.past = x[:, :, -self.kept :]
        return self.conv(x).tanh()


def stack():
    return nn.Sequential(Streaming(), Streaming(6, 4, dilation=4))


class Filter(nn.Module):
    """In place, with a count that corrects the bias and one that nothing reads."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(1, 3, 1))
        self.register_buffer("peak", torch.full((3,), -torch.inf))
        self.register_buffer("count", torch.tensor(2))
        self.register_buffer("idle", torch.tensor(0))

    def forward(self, x):
        before = self.mean * 2
        self.mean.mul_(0.9).add_(x.mean(2, keepdim=True), alpha=0.1)
        self.peak.copy_(torch.maximum(self.peak, x.amax((0, 2))))
        self.count += 1
        self.idle += 1
        return x - self.mean / self.count + before, self.peak + 1


class Window(nn.Module):
    """Slice assignment."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(12, 2)
        self.register_buffer("frames", torch.randn(4, 3))

    def forward(self, x):
        self.frames[:-1] = self.frames[1:].clone()
        self.frames[-1] = x.mean((0, 2))
        return self.head(self.frames.reshape(1, 12))


class Ring(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("slots", torch.randn(3, 3))
        self.register_buffer("at", torch.tensor([1]))

    def forward(self, x):
        self.slots.copy_(torch.where((torch.arange(3) == self.at)[:, None], x.mean(2), self.slots))
        self.at.copy_((self.at + 1) % 3)
        return self.slots * torch.arange(3)[:, None]


class Policy(nn.Module):
    """Its output is its state, too."""

    def __init__(self):
        super().__init__()
        self.cell = nn.LSTMCell(3, 5)
        self.register_buffer("h", torch.zeros(1, 5))
        self.register_buffer("c", torch.ones(1, 5), persistent=False)

    def forward(self, x):
        h, c = self.cell(x.mean(2), (self.h, self.c))
        self.h, self.c = h.detach(), c.detach()
        return h


class Delay(nn.Module):
    """Its attributes start as one tensor, and the older takes over the newer."""

    def __init__(self):
        super().__init__()
        self.newer = self.older = torch.ones(1, 3)

    def forward(self, x):
        y = self.older - 2 * self.newer
        self.older = self.newer
        self.newer = x.mean(2)
        return y


class Listed(nn.Module):
    taps: list[torch.Tensor]

    def __init__(self):
        super().__init__()
        self.taps, self.calls, self.gain = [torch.randn(1, 3), torch.randn(1, 3)], 0, 1.5

    def forward(self, x):
        self.taps.append(x.mean(2))
        self.calls += 1
        self.gain = self.gain * 0.5 + 1
        return self.taps.pop(0) * self.gain + self.calls


class Lazy(nn.Module):
    """Its state does not exist before the first call, or has another shape."""

    def __init__(self):
        super().__init__()
        self.lstm, self.hidden, self.level = nn.LSTM(3, 4, batch_first=True), None, torch.tensor(0.5)
        self.recent = collections.deque([torch.ones(4)] * 2, 2)
        self.started = False

    def forward(self, x):
        if not self.started:
            self.register_buffer("total", torch.zeros(4))
            self.started = True
        self.total += self.level
        y, self.hidden = self.lstm(x.transpose(1, 2), self.hidden)
        self.level = 0.5 * self.level + y[0, -1]
        self.recent.append(self.level)
        return y + self.recent[0] + self.total


class Detector(nn.Module):
    """Scriptable, and starts empty, as voice activity detectors do."""

    level: torch.Tensor | None

    def __init__(self):
        super().__init__()
        self.context, self.level, self.width, self.calls = torch.zeros(0), None, 0, 0

    def forward(self, x):
        if self.width != x.size(1):
            self.context = torch.zeros(1, x.size(1), 2)
        level = self.level
        x = torch.cat([self.context, x], 2)
        level = x.mean() if level is None else level / 2 + x.mean()
        self.context, self.level, self.width = x[..., -2:], level, x.size(1)
        self.calls += 1
        return x * level + self.calls


class Unexportable(nn.Module):
    """Writes through `data`, and at a position that it counts in Python."""

    def __init__(self):
        super().__init__()
        self.mean, self.at = nn.Parameter(torch.ones(3), requires_grad=False), 1
        self.register_buffer("slots", torch.randn(3, 4))

    def forward(self, x):
        self.mean.data = self.mean.data / 2 + x.mean((0, 2))
        self.slots[:, self.at] = self.mean[None]
        self.at = (self.at + 1) % 4
        return self.slots.cumsum(1)


class Rotating(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("z", torch.randn(3, dtype=torch.complex64))
        self.register_buffer("pole", torch.randn(3, dtype=torch.complex64) / 2)

    def forward(self, x):
        self.z = self.z * self.pole + x.mean((0, 2))
        return self.z.real + self.z.imag


def seeded(make):
    torch.manual_seed(0)
    return make().eval()


def chunks(*lengths):
    generator = torch.Generator().manual_seed(1)
    return [torch.randn(1, 3, length, generator=generator) for length in lengths]


def outputs(make, stream):
    """What a new module gives for each call."""
    module = seeded(make).requires_grad_(False)
    results = (module(x) for x in stream)
    return [[y.numpy().copy() for y in (ys if isinstance(ys, tuple) else [ys])] for ys in results]
