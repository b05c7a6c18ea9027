"""The published generators, and their converted scripts."""

import runpy
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

PUBLISHED = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "distilgpt2": "distilbert/distilgpt2",
    "t5": "google-t5/t5-small",
    "whisper": "openai/whisper-tiny",
}


def folder_of(name: str) -> Path:
    wanted = ["*.json", "*.txt", "*.model", "model.safetensors"]
    return Path(snapshot_download(PUBLISHED[name], allow_patterns=wanted, ignore_patterns=["*/*"]))


def script(folder: Path, target: str) -> dict[str, Any]:
    return runpy.run_path(str(folder / f"model_{target}.py"))
