"""Transcribe a recording with a converted Whisper. Only the spectrogram and the tokenizer come from transformers.

hf download openai/whisper-tiny --local-dir whisper
netferry convert whisper --task generate
python examples/transcribe.py whisper speech.wav
"""

import runpy
import sys
import wave
from pathlib import Path

import numpy as np
from transformers import AutoProcessor

MOST_TOKENS = 224


def main(folder: Path, recording: Path) -> None:
    processor, model = AutoProcessor.from_pretrained(folder), runpy.run_path(str(folder / "model_ncnn.py"))
    rate, window = processor.feature_extractor.sampling_rate, processor.feature_extractor.n_samples
    with wave.open(str(recording)) as file:
        if (file.getframerate(), file.getsampwidth()) != (rate, 2):
            sys.exit(f"{recording} must have 16-bit samples at {rate} Hz: ffmpeg -i {recording} -ar {rate} other.wav")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels())
    # Whisper hears 30 seconds at a time. A word that lies across two windows may be lost.
    for start in range(0, len(samples), window):
        sound = samples[start : start + window].mean(1) / 2**15
        features = processor(sound, sampling_rate=rate, return_tensors="np").input_features
        print(processor.decode(model["generate"](features, MOST_TOKENS), skip_special_tokens=True).strip())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:])) if len(sys.argv) == 3 else sys.exit(__doc__)
