"""Export real models with their own frameworks, convert them, and compare the results in ncnn and onnxruntime."""

import argparse
import sys

from tools.zoo.catalog import MODELS
from tools.zoo.check import check
from tools.zoo.environments import ToolError, add_interpreter_options, apply_interpreter_options
from tools.zoo.export import is_cached, require_exported
from tools.zoo.options import one_of, some_of

_SOURCES = ("pt", "pt2", "onnx", "pnnx", "paddle", "live")
_TARGETS = ("ncnn", "onnx")
_DEVICES = ("arm", "vulkan")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tools.zoo", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("list", help="show the models, their sources, and what is cached")
    exporting = commands.add_parser("export", help="cache what is missing in .cache/zoo/")
    checking = commands.add_parser("check", help="convert, run and compare; exits 1 on any miss")
    shipping = commands.add_parser("devices", help="run the ncnn files in fp16 on ARM and Vulkan; exits 1 on any miss")
    for command in (exporting, checking, shipping):
        command.add_argument("names", nargs="*", type=one_of(MODELS), help="default: every model")
        add_interpreter_options(command)
    for command in (exporting, checking):
        command.add_argument("--source", type=some_of(_SOURCES), default=_SOURCES, metavar=",".join(_SOURCES))
    shipping.add_argument("--device", type=some_of(_DEVICES), default=_DEVICES, metavar=",".join(_DEVICES))
    shipping.add_argument("--no-repair", action="store_true", help="do not convert a miss again with --device")
    checking.add_argument("--to", type=some_of(_TARGETS), default=_TARGETS, metavar=",".join(_TARGETS))
    checking.add_argument("--keep", action="store_true", help="leave the converted files in .cache/converted/")
    return parser


def _list_models() -> None:
    for model in MODELS.values():
        sources = " ".join(source if is_cached(model, source) else f"({source})" for source in model.sources)
        print(f"{model.name:<26} {'x'.join(map(str, model.shape)):<12} {sources}")
    print("Sources in parentheses are not cached yet.")


def main() -> None:
    options = _parser().parse_args()
    if options.command == "list":
        return _list_models()
    apply_interpreter_options(options)
    models = [MODELS[name] for name in options.names or MODELS]
    try:
        if options.command == "check":
            sys.exit(0 if check(models, options.source, options.to, options.keep) else 1)
        if options.command == "devices":
            from tools.zoo.devices import check_devices

            sys.exit(0 if check_devices(models, options.device, not options.no_repair) else 1)
        require_exported(models, options.source)
    except ToolError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
