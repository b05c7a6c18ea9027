"""`netferry inspect` on files that are already converted, and are no source."""

from __future__ import annotations

from pathlib import Path

from netferry import runtimes, writers
from netferry._version import __version__
from netferry.report import FORMAT_VERSION, SourceName
from netferry.report.answers import Surveyed
from netferry.report.stored import recorded_bindings
from netferry.verify.existing import main_file
from netferry.verify.recorded import stem_of


def surveyed(given: Path) -> Surveyed | None:
    """None if the path is not such a file, the weights or script beside one, or a folder with just one."""
    paths = sorted(given.glob("*.param")) if given.is_dir() else [main_file(given)]
    for target in map(writers.target, writers.TARGETS):
        found = [path for path in paths if target.survey and runtimes.runtime(target.runtime).recognises(path)]
        if target.survey and len(found) == 1:
            recorded = {x.runtime_name: x for x in recorded_bindings(found[0], stem_of(found[0]), target.name)}
            survey = target.survey(found[0], {blob: len(x.runtime_shape) for blob, x in recorded.items()})
            inputs, outputs = (
                [x._replace(shape=recorded[x.name].runtime_shape) if x.name in recorded else x for x in ports]
                for ports in (survey.inputs, survey.outputs)
            )
            return Surveyed(
                FORMAT_VERSION,
                __version__,
                SourceName(found[0].name, target.name),
                survey._replace(inputs=inputs, outputs=outputs),
                {port.name: recorded[port.name].name for port in (*inputs, *outputs) if port.name in recorded},
            )
    return None
