"""What is measured, and how the figures are stored: one JSON file a suite, with the machine that made them."""

import json
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tools.bench.process import RESULTS, Figures
from tools.zoo.catalog import MODELS as ZOO
from tools.zoo.environments import python, run

# Contenders.
PEER, UNVERIFIED, VERIFIED, OURS = "peer", "netferry --no-verify", "netferry verified", "netferry"
OURS_ONNX, EXPORTED, FIXED, TUNED = "netferry's ONNX", "exported ONNX", "fixed batch", "tuned"

CNNS = ("resnet18", "mobilenet_v3_small", "efficientnet_b0", "shufflenet_v2_x1_0", "convnext_tiny", "yolo11n")
HEADLINE = ("resnet18", "mobilenet_v3_small", "yolo11n", "convnext_tiny", "whisper_encoder", "vit_base", "dinov2_small")
PADDLE = ("paddle_resnet18", "paddle_mobilenet_v3_small", "paddle_squeezenet1_1")
CONVERTED = tuple(dict.fromkeys((*CNNS, *HEADLINE, *PADDLE)))
# The models whose latency is measured. The means are of the main ones.
MAIN = (
    *("resnet18", "mobilenet_v3_small", "efficientnet_b0", "shufflenet_v2_x1_0", "convnext_tiny", "swin_t"),
    *("mobilevit_xxs", "lraspp_dynamic", "yolo11n", "yolo11n_dynamic", "crnn_dynamic", "raft_small"),
    *("wav2vec2_base", "whisper_encoder", "minilm_dynamic", "distilgpt2", "dinov2_small"),
)
RUN = (*MAIN, "minilm_batch", "ppocr_det", "ppocr_rec", "ppocr_cls")
MODELS = tuple(dict.fromkeys((*RUN, *CONVERTED)))
THREADS = (1, 2)

TARGETS = ("ncnn", "onnx")
NODE_COUNTS = (10, 5_000, 50_000)  # the first measures start-up
LARGE_GIB = 4

# A suite's figures: by target, then by model, then by contender.
Rows = dict[str, dict[str, Figures]]
Suite = dict[str, Rows]
# What a suite yields as it goes: the target, the model and its figures by contender.
Measured = Iterator[tuple[str, str, dict[str, Figures]]]


def _hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores, {gib:.0f} GiB, {platform.system()}"


def _versions(environment: str, *packages: str) -> list[str]:
    code = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    return [f"{p} {v}" for p, v in zip(packages, run([python(environment), "-c", code, *packages]).split())]


def _software(name: str, suite: Suite) -> list[str]:
    software = [run([python("netferry"), "--version"]).strip()]
    if name in ("runtime", "tune"):
        software += _versions("netferry", "ncnn")
    if name == "runtime":
        software += _versions("netferry", "onnxruntime") + _versions("torch", "torch")
    if name in ("convert", "runtime") and suite.get("ncnn"):
        software += _versions("pnnx", "pnnx")
    if name in ("convert", "runtime") and any(ZOO[model].paddle_file for rows in suite.values() for model in rows):
        software += _versions("paddle", "paddle2onnx", "paddlepaddle")
    if threads := os.environ.get("OMP_NUM_THREADS"):
        software.append(f"`OMP_NUM_THREADS={threads}`")
    return software


def save(name: str, suite: Suite, command: str) -> None:
    record = {"command": command, "hardware": _hardware(), "software": _software(name, suite), "figures": suite}
    (RESULTS / f"{name}.json").write_text(json.dumps(record, indent=1))


def load(name: str) -> dict[str, Any] | None:
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def ratio(row: dict[str, Figures], above: str, below: str, key: str) -> float | None:
    """One contender's figure over another's, if both have it."""
    a, b = row.get(above, {}).get(key), row.get(below, {}).get(key)
    return a / b if a and b else None
