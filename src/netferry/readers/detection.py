"""Recognising a model's format from its content, and naming what a file is when it is no model."""

from __future__ import annotations

import re
from pathlib import Path

from netferry.errors import InputError

EXPORT_LINES = """Build the model in Python, load the weights into it, and export it:

    model.eval()
    program = torch.export.export(model, (torch.rand(1, 3, 224, 224),))
    torch.export.save(program, "model.pt2")

Or convert it directly: netferry.convert(model, to="ncnn", inputs=(x,), out="build/")"""

_SAMPLE_BYTES = 1 << 16
_VARINT_GOES_ON = bytes(range(0x80, 0x100))
_FORMATS = "netferry reads PyTorch (.pt, .pt2), Paddle (.pdmodel, .json), ONNX, MindSpore (.mindir) and .pnnx.param."
_AGAIN = "Download or copy it again."
_TO_ONNX = "which netferry does not read. Export the model to ONNX, and convert that."
_PADDLE_SAVE = "Export the model with paddle.jit.save(model, 'model', input_spec=[...]), and convert that."
_MODEL_ENDINGS = (".pt", ".ptl", ".pt2", ".onnx", ".mindir", ".pnnx.param")
# Patterns are matched at the start of the file. They stay uncompiled until a file turns out to be no model.
_OTHER_CONTENT = {
    rb"version https://(git-lfs|hawser)": "is a Git LFS pointer, not the model. Run `git lfs pull` to fetch it.",
    rb"(\.\./)*(/|\.git/)annex/objects/": "is a git-annex pointer, not the model. Run `git annex get` on it.",
    rb"(?i)<(!doctype|html|head|body|script|meta|title|!--|\?xml)": (
        "is an HTML page, not a model. Download it again with the link to the raw file."
    ),
    rb"\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd|.{257}ustar": "is an archive. Unpack it first.",
    rb"\x93NUMPY": "is a NumPy array, not a model. Name the model first, and give this file with --input.",
    rb"\x89PNG|\xff\xd8\xff|GIF8": "is an image, not a model. Name the model file.",
    rb".{4}TFL3": f"is a TensorFlow Lite model, {_TO_ONNX}",
    rb"\x89HDF": f"is a Keras (HDF5) file, {_TO_ONNX}",
    rb"\xdd\x85\x76\0": "is an ncnn param file in binary form. Name the .param text that it was made from.",
    rb"GGUF": f"is a GGUF file, {_TO_ONNX}",
    rb".{4}PTMF": (
        "is a PyTorch mobile model in flatbuffer form, which holds only bytecode. "
        "Save it again with torch.jit.save, or without _use_flatbuffer."
    ),
    rb".{4}ORTM": "is in onnxruntime's own format. Name the .onnx file that it was made from.",
    rb"\0{64}": f"starts with zeros, as an unfinished download does. {_AGAIN}",
}
_OTHER_ENDINGS = {
    ".pdiparams": "holds only Paddle weights. Name the .pdmodel or .json file beside it.",
    ".pdiparams.info": "only lists Paddle weights. Name the .pdmodel or .json file beside it.",
    ".pdparams": f"is a Paddle state_dict: it holds weights, but no computation. {_PADDLE_SAVE}",
    ".pnnx.bin": "holds only PNNX weights. Name the .pnnx.param file beside it.",
    ".ncnn.bin": "holds ncnn weights, and ncnn is only a target. Name the model that it was converted from.",
    ".onnx.data": "holds only ONNX weights. Name the .onnx file beside it.",
    ".ckpt": "is a checkpoint: it holds weights, but no computation. Export the model from its framework.",
    ".pb": f"may be a TensorFlow model, {_TO_ONNX}",
}


def detect(path: Path) -> tuple[str, Path]:
    """The framework, and the file to read."""
    if (path / "config.json").is_file() and any(path.glob("*.safetensors")):
        raise InputError(
            f"{path} is a transformers model. One that generates text takes `convert --task generate`. "
            "Load any other in Python, and pass it to netferry.convert with example inputs."
        )
    if path.is_dir():
        path = _paddle_program_in(path)
    elif not path.exists():
        path = _paddle_program_for_prefix(path)
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Save the model to a file, and name that.")
    head, tail = _sample(path)
    framework = _framework(head, tail)
    # These two are a zip and a pickle, as PyTorch's files are.
    if framework is None or (framework == "pytorch" and path.name.lower().endswith((".pnnx.bin", ".pdparams"))):
        raise InputError(f"{path} {_what_else(path, head)}")
    return framework, path


def is_ncnn(path: Path) -> bool:
    """Whether this is an ncnn .param file. PNNX's start with the same number."""
    text = _text_of(_sample(path)[0]) if path.is_file() else b""
    return text.startswith(b"7767517") and _lists_ncnn_layers(text)


def _sample(path: Path) -> tuple[bytes, bytes]:
    with path.open("rb") as file:
        head = file.read(_SAMPLE_BYTES)
        file.seek(max(0, path.stat().st_size - _SAMPLE_BYTES))
        return head, file.read()


def _text_of(head: bytes) -> bytes:
    return head.removeprefix(b"\xef\xbb\xbf").lstrip()


def _framework(head: bytes, tail: bytes) -> str | None:
    if _is_safetensors(head):
        return None
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")):
        return "pytorch"
    # Protobuf has no signature, so the first field tells: ONNX's is a small number, MindIR's a short version text,
    # and Paddle's a block whose index is 0.
    if head[:1] == b"\x08" and head[2:3] in b'\x12\x1a"(2:Br' and head[1:2] < b"\x80":
        return "onnx"
    # Some ONNX writers leave that number out, and start with the graph's first node.
    if head[:1] == b":" and head[1:].lstrip(_VARINT_GOES_ON)[1:2] == b"\x0a":
        return "onnx"
    if head[:1] == b"\x0a" and len(head) > 2:
        if 0 < head[1] < 12 and head[2 : 2 + head[1]].replace(b".", b"").isdigit():
            return "mindspore"
        if head[1:].lstrip(_VARINT_GOES_ON)[1:4] == b"\x08\x00\x10":
            return "paddle"
    text = _text_of(head)
    if text.startswith(b"7767517"):
        return None if _lists_ncnn_layers(text) else "pnnx"
    if text.startswith(b"{") and any(b'"base_code"' in part or b'"regions"' in part for part in (head, tail)):
        return "paddle"
    return None


def _is_safetensors(head: bytes) -> bool:
    return head[4:10] == b'\0\0\0\0{"'


def _lists_ncnn_layers(text: bytes) -> bool:
    return b"\npnnx." not in text and (b"\nInput " in text or b"\nInput\t" in text)


def _what_else(path: Path, head: bytes) -> str:
    text, name = _text_of(head), path.name.lower()
    if not text:
        return f"is empty. {_AGAIN}"
    for pattern, advice in _OTHER_CONTENT.items():
        if re.match(pattern, text, re.DOTALL):
            return advice
    for ending, advice in _OTHER_ENDINGS.items():
        if name.endswith(ending):
            return advice
    if _is_safetensors(head):
        return f"is a safetensors file: it holds a state_dict, but not the model's computation. {EXPORT_LINES}"
    if text.startswith(b"7767517"):
        return "is an ncnn model, and ncnn is only a target. Name the model that it was converted from."
    if text.startswith(b"{") and len(text) > 16:
        return "is JSON, but not a Paddle program. If it is a server's error message, download the model again."
    if name.endswith((*_MODEL_ENDINGS, ".pdmodel", ".json")):
        return f"is truncated or damaged: it does not start as a {path.suffix} file does. {_AGAIN}"
    return f"is not a model in a known format. {_FORMATS}"


def _is_paddle_program(path: Path) -> bool:
    name = path.name.lower()
    if not path.is_file() or not name.endswith((".pdmodel", ".json", "__model__")):
        return False
    return not name.endswith(".json") or _framework(*_sample(path)) == "paddle"


def _paddle_program_in(folder: Path) -> Path:
    files = sorted(folder.iterdir())
    # Where one model is saved in both formats, the .json comes first and wins.
    programs = {file.stem: file for file in reversed(files) if _is_paddle_program(file)}
    if len(programs) == 1:
        return programs.popitem()[1]
    models = sorted(programs.values()) or [file for file in files if file.name.lower().endswith(_MODEL_ENDINGS)]
    if models:
        raise InputError(f"{folder} is a folder. Name the model in it: {' or '.join(map(str, models[:5]))}.")
    if any(file.name.endswith((".safetensors", "pytorch_model.bin", ".pth")) for file in files):
        raise InputError(f"{folder} holds PyTorch weights, but not the model's computation. {EXPORT_LINES}")
    raise InputError(f"{folder} is a folder with no Paddle program (.pdmodel or .json) in it. Name a model file.")


def _paddle_program_for_prefix(path: Path) -> Path:
    """Paddle's own functions name a model without its ending."""
    for ending in (".json", ".pdmodel"):
        if _is_paddle_program(Path(f"{path}{ending}")):
            return Path(f"{path}{ending}")
    import difflib

    names = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
    near = difflib.get_close_matches(path.name, names, 1)
    raise InputError(
        f"{path} does not exist. " + (f"Did you mean {path.parent / near[0]}?" if near else "Check the path.")
    )
