"""Check that Ultralytics' own predictor gives the same detections from our ncnn files as from PyTorch.

Run it with the zoo's PyTorch environment: .cache/envs/torch/bin/python -m tools.ultralytics_check
"""

import os
import sys
import tempfile
from pathlib import Path

SIZE = 320


def detector(picture):
    """yolo11n with seeded weights, calibrated on the picture so that a few dozen boxes are confident."""
    import cv2
    import torch
    from ultralytics import YOLO

    torch.manual_seed(0)
    yolo = YOLO("yolo11n.yaml")
    x = torch.from_numpy(cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)).permute(2, 0, 1)[None] / 255
    with torch.no_grad():
        for layer in yolo.model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
        yolo.model.train()(torch.cat([x, x.flip(2), x.flip(3)]))
        for branch in yolo.model.model[-1].cv3:
            branch[-1].weight.mul_(3)
        scores = yolo.model.eval()(x)[0][0, 4:].amax(0)
        threshold = scores.topk(61).values[-2:].mean().logit()
        for branch in yolo.model.model[-1].cv3:
            branch[-1].bias.sub_(threshold)
    return yolo, x


def main() -> int:
    os.environ.setdefault("YOLO_OFFLINE", "1")
    import cv2
    import numpy as np
    import torch
    import yaml
    from ultralytics import YOLO
    from ultralytics.utils import ASSETS

    import netferry

    class Boxes(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, x):
            return self.model(x)[0]

    picture = cv2.resize(cv2.imread(str(ASSETS / "bus.jpg")), (SIZE, SIZE))
    yolo, x = detector(picture)
    with tempfile.TemporaryDirectory() as parent:
        folder = Path(parent, "yolo11n_ncnn_model")
        netferry.convert(Boxes(yolo.model).eval(), to="ncnn", inputs=(x,), out=folder)
        metadata = {"task": "detect", "stride": 32, "batch": 1, "imgsz": [SIZE, SIZE], "names": dict(yolo.names)}
        (folder / "metadata.yaml").write_text(yaml.safe_dump(metadata))
        ours, theirs = (
            model.predict(picture, imgsz=SIZE, conf=0.5, verbose=False)[0].boxes.data.numpy()
            for model in (YOLO(folder, task="detect"), yolo)
        )
    print(f"{len(ours)} detections from ncnn, {len(theirs)} from PyTorch")
    if not len(ours) == len(theirs) > 0:
        return 1
    nearest = np.abs(ours[:, None] - theirs).sum(-1).argmin(1)
    differences = np.abs(ours - theirs[nearest]).max(0)
    print(f"largest differences: {differences[:4].max():.1e} pixels, {differences[4]:.1e} in confidence")
    return int(
        len(set(nearest)) < len(ours) or differences[:4].max() > 0.1 or differences[4] > 1e-3 or differences[5] > 0
    )


if __name__ == "__main__":
    sys.exit(main())
