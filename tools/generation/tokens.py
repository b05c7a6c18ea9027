"""Convert the published generators, and compare 64 greedy tokens with transformers' own, on ncnn and ONNX.

    apt-get install pocketsphinx-testdata
    python -m tools.generation.tokens [smollm2 distilgpt2 t5 whisper] [--arm]

A text model gets the first token of a passage, and its first 200. Whisper gets recorded speech, with the start that it
finds itself, with 1 token and with 200. A model that ends sooner is also run with its end token turned off.
"""

import argparse
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import netferry
from netferry.runtimes import devices
from netferry.runtimes.ncnn import Ncnn
from netferry.tasks.generation import pretrained
from netferry.tasks.generation.settings import GREEDY, start_of
from tools.generation.models import PUBLISHED, folder_of, script
from tools.published.silero import RATE, speech

STEPS, LONG, ARM_STEPS = 64, 200, 16
PASSAGE = Path(__file__).parents[1] / "quantized" / "passage.txt"
Case = tuple[str, np.ndarray, list[int] | None]


def cases(model: Any, folder: Path, recordings: Path) -> list[Case]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    text = "summarize: " * model.config.is_encoder_decoder + PASSAGE.read_text(encoding="utf-8")
    ids = tokenizer(text, add_special_tokens=False).input_ids
    if model.main_input_name == "input_ids":
        return [(f"{count} token(s)", np.array([ids[:count]]), None) for count in (1, LONG)]
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    features = extractor(speech(recordings).reshape(-1), sampling_rate=RATE, return_tensors="np").input_features
    start = start_of(model, features)
    context = [model.generation_config.prev_sot_token_id, *ids[: LONG - 1 - len(start)], *start]
    return [("speech", features, None), ("speech, 1 token", features, start[:1]), ("speech, 200", features, context)]


def expected(model: Any, inputs: np.ndarray, decoder_ids: list[int] | None, **rules: object) -> list[int]:
    prompt = decoder_ids or (start_of(model, inputs) if model.config.is_encoder_decoder else inputs[0].tolist())
    given = {"decoder_input_ids": torch.tensor([prompt])} if model.config.is_encoder_decoder else {}
    tokens = transformers.GenerationMixin.generate(
        model, torch.from_numpy(inputs), max_new_tokens=STEPS, **given, **GREEDY, **rules
    )
    return tokens[0, len(prompt) :].tolist()


def on_arm(files: list[Path], inputs: np.ndarray) -> list[int]:
    with closing(Ncnn(devices.find("arm", None), own=True)) as runtime:
        model = str(next(x for x in files if x.name == "model_ncnn.py")), 0, runtime.script_options
        return runtime.worker.call(3600, "generation.generate", model, inputs, ARM_STEPS, None)


def compare(name: str, recordings: Path, arm: bool) -> bool:
    folder, agreed = folder_of(name), []
    with tempfile.TemporaryDirectory() as out, pretrained.opened(folder, trust=False) as (model, _):
        result = netferry.convert(folder, "ncnn,onnx", out=out, task="generate")
        scripts = {target: script(Path(out), target) for target in result.report["targets"]}
        for target, entry in result.report["targets"].items():
            size = sum((Path(out) / file).stat().st_size for file in entry["files"])
            share = size / (4 * model.num_parameters())
            print(f"{name} {target}: {share:.4f} of its weights. {entry['check']['message']}")
        for label, inputs, decoder_ids in cases(model, folder, recordings):
            wanted = expected(model, inputs, decoder_ids)
            runs = [(label, wanted, 0)]
            if len(wanted) < STEPS:
                runs.append((f"{label}, no end", expected(model, inputs, decoder_ids, min_new_tokens=STEPS), STEPS))
            for shown, tokens, least in runs:
                for target, loaded in scripts.items():
                    loaded["generate"].__globals__["MIN_NEW_TOKENS"] = least
                    agreed.append(loaded["generate"](inputs, STEPS, decoder_ids) == tokens)
                    print(
                        f"  {shown}, {target}: {len(tokens)} tokens {'agree' if agreed[-1] else 'DIFFER'}", flush=True
                    )
            if arm and inputs.size == 1:
                agreed.append(on_arm(result.files, inputs) == wanted[:ARM_STEPS])
                print(f"  {label}, ARM with default options: {ARM_STEPS} tokens {'agree' if agreed[-1] else 'DIFFER'}")
    return all(agreed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(PUBLISHED))
    parser.add_argument("--speech", type=Path, default=Path("/usr/share/pocketsphinx"))
    parser.add_argument("--arm", action="store_true", help="also generate from one token on emulated ARM")
    options = parser.parse_args()
    agreed = [compare(name, options.speech, options.arm) for name in options.models]
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
