"""The generated script: a target's own way to run one step, followed by the choice of tokens, which all share."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import resources
from pprint import pformat
from string import Template

from netferry.writers.generating import PIECE, Decoding


def script(package: str, decoding: Decoding, constants: Mapping[str, object], **texts: str) -> str:
    """`package` has the target's script.py.in, which `constants` and `texts` are for."""
    settings = {name.upper(): value for name, value in decoding._asdict().items()} | {"PIECE": PIECE}
    own, shared = (
        Template(resources.files(name).joinpath(file).read_text(encoding="utf-8"))
        for name, file in ((package, "script.py.in"), (__package__, "tokens.py.in"))
    )
    return own.substitute(texts, constants=_assigned(constants)) + shared.substitute(settings=_assigned(settings))


def _assigned(values: Mapping[str, object]) -> str:
    texts = {name: pformat(value, width=100, compact=True, sort_dicts=False) for name, value in values.items()}
    return "\n".join(f"{name} = {text}".replace("\n", "\n" + " " * (len(name) + 3)) for name, text in texts.items())
