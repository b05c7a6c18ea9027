"""The MindIR fixtures, with the inputs and outputs that MindSpore itself ran and gave."""

import zipfile
from pathlib import Path

import numpy as np

ARCHIVE = Path(__file__).parents[1] / "mindspore_reader" / "fixtures.zip"


def case_names():
    with zipfile.ZipFile(ARCHIVE) as archive:
        return sorted({path.split("/")[0] for path in archive.namelist()})


def unpack(name, folder):
    """The model's path, and an (inputs, outputs) pair for each run."""
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(folder, [path for path in archive.namelist() if path.startswith(f"{name}/")])
    with np.load(Path(folder, name, "arrays.npz")) as arrays:
        runs = [
            tuple([arrays[key] for key in arrays if key.startswith(f"{run}_{side}")] for side in ("in", "out"))
            for run in sorted({key.split("_")[0] for key in arrays})
        ]
    return next(Path(folder, name).glob("*.mindir")), runs
