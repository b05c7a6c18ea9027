"""Convert Piper's voices and Kokoro with no options, and compare their speech with the source's.

    apt-get install espeak-ng
    python -m tools.published.speech [MODEL ...]

The models come from Hugging Face. Both sides get the same phonemes and the same noise.

Kokoro's oscillator makes its waveform depend on the last bits of a phase, so that onnxruntime gives another when it
optimises the source. So only netferry's own check can judge it, on its own inputs and on two sentences. The style
vector is seeded, and is no real voice.
"""

import argparse
import json
import runpy
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import netferry
from netferry.ops.noise import fixed_noise
from netferry.runtimes import onnx_noise
from netferry.runtimes.child.noise import drawing
from netferry.verify.comparison import error_of
from netferry.verify.rounding import MOST_AMPLIFIED_ERROR

VOICES = ("en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high")
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
SENTENCES = (
    "Hello.",
    "The ferry leaves the harbour at nine.",
    "When the fog lifted, we could see the whole island, with its two white towers and a row of boats along the shore.",
)
# Piper's own: the noise of the waveform, the slowness, and the noise of the durations.
SCALES = np.array([0.667, 1.0, 0.8], np.float32)
Run = Callable[[Sequence[np.ndarray]], np.ndarray]


def phonemes(sentence: str, language: str) -> str:
    command = ["espeak-ng", "-q", "--ipa", "-v", language, sentence]
    return (
        ", ".join(subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip().split("\n")) + "."
    )


def session(path: Path, optimized: bool) -> Run:
    """With the check's noise in place of the model's own."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    loaded = onnxruntime.InferenceSession(onnx_noise.twin(path), options)
    return lambda inputs: loaded.run(None, {port.name: x for port, x in zip(loaded.get_inputs(), inputs)})[0]


def timed(run: Run, inputs: Sequence[np.ndarray]) -> tuple[np.ndarray, float]:
    start = time.process_time()
    return run(inputs), time.process_time() - start


def check_voice(voice: str, folder: Path) -> bool:
    remote = f"en/{voice.replace('-', '/')}/{voice}.onnx"
    path, settings = (Path(hf_hub_download("rhasspy/piper-voices", name)) for name in (remote, f"{remote}.json"))
    config = json.loads(settings.read_text("utf-8"))
    passed, ids = netferry.convert(path, "ncnn,onnx", out=folder, name="model").verified, config["phoneme_id_map"]
    script, source = runpy.run_path(str(folder / "model_ncnn.py")), session(path, optimized=False)
    script["load"](threads=1)
    runs: dict[str, Run] = {
        "ncnn": lambda inputs: script["run"](*inputs, noise=drawing(fixed_noise()))[0],
        "onnx": session(folder / "model.onnx", optimized=True),
        "the source, optimised": session(path, optimized=True),
    }
    for sentence in SENTENCES:
        known = [symbol for symbol in phonemes(sentence, config["espeak"]["voice"]) if symbol in ids]
        numbers = [number for symbol in ("^", *known) for number in ids[symbol] + ids["_"]] + ids["$"]
        inputs = [np.array([numbers]), np.array([len(numbers)]), SCALES]
        wanted = source(inputs)
        print(f"{voice}: {len(numbers)} ids, {wanted.size / config['audio']['sample_rate']:.1f} s of speech")
        for name, run in runs.items():
            waveform, seconds = timed(run, inputs)
            print(f"  {name}: error {(error := error_of(waveform, wanted)):.1e}, in {seconds:.2f} s")
            passed &= error <= MOST_AMPLIFIED_ERROR or name not in ("ncnn", "onnx")
    return passed


def check_kokoro(folder: Path) -> bool:
    path, tokenizer = (Path(hf_hub_download(KOKORO, name)) for name in ("onnx/model.onnx", "tokenizer.json"))
    ids = json.loads(tokenizer.read_text("utf-8"))["model"]["vocab"]
    style, speed = np.random.default_rng(0).normal(0, 0.15, (1, 256)).astype(np.float32), np.ones(1, np.float32)
    spoken = [[0, *(ids[x] for x in phonemes(sentence, "en-us") if x in ids), 0] for sentence in SENTENCES[:2]]
    first, second = ([np.array([numbers]), style, speed] for numbers in spoken)
    own = error_of(session(path, optimized=True)(first), session(path, optimized=False)(first))
    print(f"kokoro: the source, optimised: error {own:.1e}")
    passed = True
    for inputs, inputs2 in ((None, None), (first, second)):
        result = netferry.convert(path, "onnx", inputs, folder, inputs2=inputs2, name="model")
        print(f"  {result.report['targets']['onnx']['check']['message']}")
        passed &= result.verified
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help=f"Of {', '.join(VOICES)} and kokoro. Default: all")
    warnings.simplefilter("ignore")
    passed = []
    for model in parser.parse_args().models or (*VOICES, "kokoro"):
        with tempfile.TemporaryDirectory() as name:
            try:
                passed.append(check_kokoro(Path(name)) if model == "kokoro" else check_voice(model, Path(name)))
            except netferry.NetferryError as failure:
                print(f"{model}: {failure}")
                passed.append(False)
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
