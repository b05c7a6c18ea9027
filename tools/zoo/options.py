"""Command-line value types shared by the zoo and the benchmark."""

import argparse
from collections.abc import Callable, Collection


def one_of(choices: Collection[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise argparse.ArgumentTypeError(f"unknown {text!r}; choose from {', '.join(choices)}")
        return text

    return parse


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    """A comma-separated list."""
    return lambda text: list(map(one_of(choices), text.split(",")))
