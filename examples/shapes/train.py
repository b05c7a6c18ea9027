"""Train the demo model and save it as shapes.pt2 beside this file. Needs PyTorch."""

from pathlib import Path

import numpy as np
import torch
from drawing import NAMES, draw
from torch import nn

STEPS = 400


def block(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


def batch(count: int, random: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    labels = random.integers(len(NAMES), size=count)
    return torch.from_numpy(np.stack([draw(label, random) for label in labels])), torch.from_numpy(labels)


def main() -> None:
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    features = nn.Sequential(block(1, 8, 1), block(8, 16, 2), block(16, 24, 2))
    model = nn.Sequential(features, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(24, len(NAMES)))
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=STEPS)
    for _ in range(STEPS):
        pictures, labels = batch(32, random)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(pictures), labels).backward()
        optimizer.step()
        schedule.step()
    pictures, labels = batch(500, random)
    print(f"accuracy on new pictures: {(model.eval()(pictures).argmax(1) == labels).float().mean():.1%}")
    program = torch.export.export(model, (pictures[:1].clone(),))
    for node in program.graph.nodes:
        # Stack traces hold the paths of the machine that exported the model.
        node.meta.pop("stack_trace", None)
    torch.export.save(program, Path(__file__).with_name("shapes.pt2"))


if __name__ == "__main__":
    main()
