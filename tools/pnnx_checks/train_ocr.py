"""`python -m tools.pnnx_checks.train_ocr` makes PP-OCR rec a PyTorch module, compares it with Paddle, and trains it.

Paddle's outputs come from the zoo's cache; the model is fetched and run first if they are not there.
"""

import runpy
import sys
import tempfile

import torch
import torch.nn.functional as F

import netferry
from tools.zoo.catalog import MODELS
from tools.zoo.examples import load_arrays, relative_error
from tools.zoo.export import export

_TOLERANCE = 1e-4
_LEARNING_RATE = 1e-5


def _loss(module: torch.nn.Module, images: torch.Tensor) -> torch.Tensor:
    """The CTC loss of reading the same three characters in each image."""
    log_probabilities = module(images).clamp(min=1e-30).log().transpose(0, 1)
    steps, batch = log_probabilities.shape[:2]
    return F.ctc_loss(log_probabilities, torch.tensor([[5, 17, 9]] * batch), [steps] * batch, [3] * batch)


def main() -> int:
    model = MODELS["ppocr_rec"]
    export([model], ["paddle"])
    with tempfile.TemporaryDirectory() as folder:
        netferry.convert(model.file("paddle"), to="pnnx", out=folder, verify=False)
        script = runpy.run_path(f"{folder}/model_pnnx.py")
        module, errors = script["Model"](), []
        for prefix, shape in model.examples.items():
            inputs, expected = load_arrays(model.arrays(f"{prefix}in")), load_arrays(model.arrays(f"{prefix}out"))
            errors.append(relative_error(script["run"](*inputs), expected))
            print(f"At {list(shape)} the error against Paddle is {errors[-1]:.1e}.")

    image = torch.from_numpy(load_arrays(model.arrays("in"))[0])
    images, parameters = torch.cat([image, image.flip(3)]), list(module.train().parameters())
    before = _loss(module, images)
    before.backward()
    reached = sum(p.grad is not None and bool(p.grad.isfinite().all()) for p in parameters)
    torch.optim.SGD(parameters, _LEARNING_RATE).step()
    after = _loss(module, images)
    print(f"{reached} of {len(parameters)} parameters have a finite gradient.")
    print(f"One step of SGD took the CTC loss from {before.item():.3f} to {after.item():.3f}.")
    return not (max(errors) <= _TOLERANCE and reached == len(parameters) and after < before)


if __name__ == "__main__":
    sys.exit(main())
