"""The ncnn writer: a .param file, a .bin file, and a script and a C++ header that run them."""

from collections.abc import Mapping
from pathlib import Path

from netferry.writers import Survey, Target
from netferry.writers.ncnn.int8 import INTEGERS
from netferry.writers.ncnn.model import NcnnModel, native_ops
from netferry.writers.usage import script_usage


def _survey(param: Path, ranks: Mapping[str, int]) -> Survey:
    from netferry.writers.ncnn.survey import survey

    return survey(param, ranks)


TARGET = Target(
    "ncnn",
    ".ncnn.param",
    ("precision", "plan", "ncnn_version", "cpp", "ways"),
    "ncnn",
    NcnnModel,
    native_ops,
    script_usage,
    keeps_modules=False,
    has_devices=True,
    integers=INTEGERS,
    survey=_survey,
    generates=True,
)
