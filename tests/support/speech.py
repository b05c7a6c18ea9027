"""A small speech synthesiser with VITS's structure: durations from noise and a masked flow, then frames."""

import torch
from torch import nn


class Synthesiser(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(3)
        self.embedding, self.encoder = nn.Embedding(11, 6), nn.Conv1d(6, 15, 3, padding=1)
        self.decoder = nn.Sequential(
            nn.ConvTranspose1d(6, 4, 8, 4, 2), nn.LeakyReLU(0.1), nn.Conv1d(4, 1, 5), nn.Tanh()
        )

    def forward(self, ids, scales):
        hidden = self.encoder(self.embedding(ids).transpose(1, 2))
        mean, spread, knots = hidden[:, :6], hidden[:, 6:12], hidden[:, 12:].transpose(1, 2)
        z = torch.randn_like(hidden[:, 0]) * scales[2]
        inside = z.abs() < 2
        bent = torch.zeros_like(z)
        bent[~inside] = z[~inside]
        widths = knots[inside].softmax(-1).cumsum(-1)
        widths[..., -1] = 1.5
        bent[inside] = torch.sqrt(4 - z[inside] ** 2) * widths.mean(-1)
        durations = torch.ceil(torch.exp(bent.clamp(max=1.5)) * scales[1])
        ends = durations.cumsum(1)
        frames = torch.arange(durations.sum(1).max().long())[None, None]
        path = ((frames < ends[..., None]) & (frames >= (ends - durations)[..., None])).float()
        mean, spread = mean @ path, spread @ path
        return self.decoder(mean + torch.randn_like(mean) * torch.exp(spread) * scales[0])


def exported(path):
    """As ONNX, like Piper. The exporter gets a mask wrong that picks one element, so the noise is loud."""
    example = torch.tensor([[3, 1, 4, 1, 5, 9, 2]]), torch.tensor([0.667, 1.0, 3.0])
    names = {"input_names": ["ids", "scales"], "dynamic_axes": {"ids": {0: "batch", 1: "phonemes"}}}
    torch.onnx.export(Synthesiser().eval(), example, path, dynamo=False, opset_version=15, **names)
    return path
