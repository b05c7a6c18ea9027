"""Transcribe a recording with a converted Whisper. Only the spectrogram and the tokenizer come from transformers.

hf download openai/whisper-tiny --local-dir whisper
netferry convert whisper --task generate
python examples/transcribe.py whisper speech.wav
"""

import runpy
import sys
import wave
from contextlib import suppress
from pathlib import Path

import numpy as np
from transformers import AutoProcessor

MOST_TOKENS = 224


def samples_of(recording: Path, rate: int) -> np.ndarray:
    with suppress(EOFError, wave.Error), wave.open(str(recording)) as file:
        if (file.getframerate(), file.getsampwidth()) == (rate, 2):
            return np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels())
    sys.exit(f"{recording} must be a 16-bit WAV file at {rate} Hz: ffmpeg -i {recording} -ar {rate} other.wav")


def main(folder: Path, recording: Path) -> None:
    processor = AutoProcessor.from_pretrained(folder, clean_up_tokenization_spaces=False)
    model = runpy.run_path(str(folder / "model_ncnn.py"))
    rate, window = processor.feature_extractor.sampling_rate, processor.feature_extractor.n_samples
    samples = samples_of(recording, rate)
    # Whisper hears 30 seconds at a time. A word that lies across two windows may be lost.
    for start in range(0, len(samples), window):
        sound = samples[start : start + window].mean(1) / 2**15
        features = processor(sound, sampling_rate=rate, return_tensors="np").input_features
        print(processor.decode(model["generate"](features, MOST_TOKENS), skip_special_tokens=True).strip())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:])) if len(sys.argv) == 3 else sys.exit(__doc__)
