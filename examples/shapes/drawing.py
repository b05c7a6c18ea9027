"""Noisy pictures of simple shapes, for the demo model to learn from and to classify."""

import numpy as np

NAMES = ("disc", "ring", "square", "cross")
HEIGHT, WIDTH = 24, 32


def draw(label: int, random: np.random.Generator) -> np.ndarray:
    """A (1, height, width) picture of one shape at a random place and size."""
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]
    down, across = np.abs(rows - random.uniform(9, HEIGHT - 9)), np.abs(columns - random.uniform(9, WIDTH - 9))
    radius, distance = random.uniform(5, 8), np.hypot(down, across)
    inside = (
        distance < radius,
        np.abs(distance - radius + 1) < 1.2,
        np.maximum(down, across) < radius,
        (np.maximum(down, across) < radius) & (np.minimum(down, across) < 1.2),
    )[label]
    return (inside + random.normal(0, 0.15, inside.shape))[None].astype(np.float32)
