"""The transformers model that the user names: an object, or the folder that `save_pretrained` wrote."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils import logging

from netferry.errors import InputError
from netferry.progress import stage

# The first that knows the configuration makes the model.
_KINDS = {
    "AutoModelForSpeechSeq2Seq": "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING",
    "AutoModelForSeq2SeqLM": "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING",
    "AutoModelForCausalLM": "MODEL_FOR_CAUSAL_LM_MAPPING",
    "AutoModelForImageTextToText": "MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING",
}
_FOLDER = "Name the folder that save_pretrained wrote, or that `hf download NAME --local-dir FOLDER` filled."


@contextmanager
def opened(given: object, trust: bool) -> Iterator[tuple[Any, Path | None]]:
    """The model in eval mode, and its folder. An object is left as it came. transformers is silent meanwhile."""
    with ExitStack() as undo:
        undo.enter_context(warnings.catch_warnings(action="ignore"))
        undo.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity(logging.CRITICAL)
        if logging.is_progress_bar_enabled():
            undo.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        folder = _folder_of(Path(given)) if isinstance(given, (str, os.PathLike)) else None
        with stage("Loading the model"):
            model: Any = given if folder is None else _loaded(folder, trust)
        _require_generator(model)
        for part in model.modules():
            undo.callback(setattr, part, "training", part.training)
        yield model.eval(), folder


def _folder_of(path: Path) -> Path:
    """One of the folder's files stands for it."""
    folder = path.parent if path.suffix.lower() in (".json", ".safetensors", ".bin") and path.is_file() else path
    if not folder.is_dir():
        cause = "is a file, and --task generate takes a transformers model" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}. {_FOLDER}")
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} has no config.json. {_FOLDER}")
    return folder


def _loaded(folder: Path, trust: bool) -> Any:
    with _blaming(folder / "config.json"):
        settings = json.loads((folder / "config.json").read_bytes())
        own_code = settings.get("auto_map") or {}
        is_known = settings.get("model_type") in transformers.CONFIG_MAPPING
    if own_code and not is_known and not trust:
        raise InputError(f"{folder} needs its own Python code to load. If you trust its author, add --trust to run it.")
    how = {"local_files_only": True, "trust_remote_code": trust}
    with _blaming(folder):
        config = transformers.AutoConfig.from_pretrained(folder, **how)
    kinds = [
        x for x, known in _KINDS.items() if (trust and x in own_code) or type(config) in getattr(transformers, known)
    ]
    if not config.is_encoder_decoder and "AutoModelForCausalLM" in kinds:
        kinds = ["AutoModelForCausalLM"]
    if not kinds:
        raise InputError(
            f"{folder} holds a {config.model_type} model, which generates no tokens. Drop --task generate."
        )
    with _blaming(folder):
        model, found = getattr(transformers, kinds[0]).from_pretrained(
            folder, config=config, dtype=torch.float32, output_loading_info=True, **how
        )
    if missing := sorted(found["missing_keys"]):
        raise InputError(
            f"{folder} lacks {len(missing)} of the weights of a {type(model).__name__}, such as {missing[0]}. "
            "Name a model that was trained to generate, with all its files."
        )
    return model


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise InputError(
            f"transformers {transformers.__version__} cannot load {path}: {cause}\n"
            "Check that the download is whole, and that this version of transformers knows the model."
        ) from error


@contextmanager
def running(model: Any) -> Iterator[None]:
    """For a plain call of the model, which netferry has no part in."""
    try:
        with torch.no_grad():
            yield
    except (RuntimeError, ValueError, IndexError) as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise InputError(
            f"{type(model).__name__} does not run in transformers itself: {cause}\n"
            "Check that its own `generate` works, and that any --input has the shape that it takes."
        ) from error


def _require_generator(model: Any) -> None:
    name = type(model).__name__
    if not isinstance(model, transformers.PreTrainedModel) or not model.can_generate():
        raise InputError(
            f"--task generate takes a transformers model that has `generate`, and {name} is none. "
            "Load it with AutoModelForCausalLM, AutoModelForSeq2SeqLM or AutoModelForSpeechSeq2Seq."
        )
    if any(x.dtype != torch.float32 or x.device.type != "cpu" for x in model.parameters()):
        raise InputError(f"{name} is not in float32 on the CPU. Pass model.float().cpu(); --precision makes it small.")
