"""llama.cpp as a peer: a Llama model's weights as GGUF, and llama-bench on them."""

import json
import os
import re
from pathlib import Path
from typing import Any

import gguf

from tools.zoo.catalog import CACHE
from tools.zoo.environments import run

_ENVIRONMENT = CACHE / "envs" / "llama"


def _program(name: str) -> str:
    if not _ENVIRONMENT.is_dir():
        run(["micromamba", "create", "-qy", "-p", str(_ENVIRONMENT), "-c", "conda-forge", "llama.cpp=*=cpu*"])
    return str(_ENVIRONMENT / "bin" / name)


def write(model: Any, folder: Path) -> dict[str, Path]:
    """The files in fp32 and in 8 bits. They have no tokenizer, which llama-bench does without."""
    config, files = model.config, {kind: folder / f"{kind}.gguf" for kind in ("fp32", "q8_0")}
    writer = gguf.GGUFWriter(files["fp32"], "llama")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight = parameter.detach().numpy()
        if re.search(r"[qk]_proj", name):
            # llama.cpp rotates neighbours, where transformers rotates halves.
            weight = weight.reshape(-1, 2, config.head_dim // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    run([_program("llama-quantize"), str(files["fp32"]), str(files["q8_0"]), "Q8_0"])
    return files


def rates(program: Path | None, file: Path, threads: int, prompt: int, steps: int) -> tuple[float, float]:
    """Tokens a second, for the prompt and for generating. Without a `program`, conda-forge's llama-bench runs."""
    os.environ["MKL_NUM_THREADS"] = str(threads)
    sizes = ["-p", str(prompt), "-n", str(steps), "-t", str(threads), "-r", "2"]
    command = [str(program or _program("llama-bench")), "-m", str(file), *sizes, "-o", "json"]
    reading, writing = json.loads(run(command))
    return max(reading["samples_ts"]), max(writing["samples_ts"])
