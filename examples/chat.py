"""Chat with a converted language model in the terminal. Only the tokenizer comes from transformers.

hf download HuggingFaceTB/SmolLM2-135M-Instruct --local-dir smollm2
netferry convert smollm2 --task generate --precision w8
python examples/chat.py smollm2
"""

import runpy
import sys
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer, TextStreamer

LONGEST_ANSWER = 256


def main(folder: Path) -> None:
    tokenizer, model = AutoTokenizer.from_pretrained(folder), runpy.run_path(str(folder / "model_ncnn.py"))
    printer, messages = TextStreamer(tokenizer, skip_special_tokens=True), []
    print("> ", end="", flush=True)
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="np")["input_ids"]
        answer = []
        for token in model["stream"](prompt, LONGEST_ANSWER, temperature=0.3, top_k=40):
            answer.append(token)
            printer.put(np.array([token]))
        printer.end()
        messages.append({"role": "assistant", "content": tokenizer.decode(answer, skip_special_tokens=True)})
        print("> ", end="", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1])) if sys.argv[1:] else sys.exit(__doc__)
