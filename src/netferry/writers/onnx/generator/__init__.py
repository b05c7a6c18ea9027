"""A text generator as ONNX files with past and present tensors, and the script that runs them."""

from __future__ import annotations

from pathlib import Path
from typing import cast

from netferry.writers import Options, Progress, Target, lower
from netferry.writers.generating import Generator, part_stem
from netferry.writers.generating.lengths import covered
from netferry.writers.generating.script import script
from netferry.writers.onnx.model import DataFile, Model


class OnnxGenerator:
    def __init__(self, generator: Generator, target: Target, options: Options) -> None:
        self._data_name = options.external_data
        self._caches = generator.empty_caches
        self.parts = {name: lower(graph, target, options) for name, graph in generator.graphs.items()}
        self.decoding = covered(generator, [fact for part in self.parts.values() for fact in part.lowered.assumptions])
        self.notes = [note for part in self.parts.values() for note in part.lowered.notes]

    def main_file(self, stem: str, part: str) -> str:
        return f"{part_stem(stem, part)}.onnx"

    def save(self, folder: Path, stem: str, progress: Progress | None = None) -> list[Path]:
        """An encoder and a decoder keep their weights in one file, which holds those that they share once."""
        data = DataFile(self._data_name or f"{stem}.onnx.data", {}) if len(self.parts) > 1 else None
        paths = [
            path
            for name, part in reversed(self.parts.items())
            for path in cast(Model, part.lowered).save(folder, part_stem(stem, name), progress, data)
        ]
        constants = {"FILES": {name: self.main_file(stem, name) for name in self.parts}, "CACHES": self._caches}
        path = folder / f"{stem}_onnx.py"
        path.write_text(script(__name__, self.decoding, constants), encoding="utf-8")
        return [*dict.fromkeys(paths), path]


GENERATOR = OnnxGenerator
