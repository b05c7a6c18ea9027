"""Every case on every device."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from netferry.errors import InputError, InternalError, UnsupportedError, guarded
from tools.devices.cases import Case, Make
from tools.devices.converting import Conversion, Converter
from tools.devices.judge import FAULTS, INTERNAL, REFUSED, Bench, Outcome


def sweep(
    cases: Iterable[tuple[str, Make]], benches: Sequence[Bench], kept: Path, detour: int = 0
) -> Iterator[tuple[str, Bench, Outcome]]:
    """A case that fails leaves its files, inputs and expected outputs in `kept`/DEVICE/CASE."""
    with ExitStack() as stack:
        converters = {
            release: stack.enter_context(
                Converter(release, any(x.fp16 for x in benches if x.release == release), detour)
            )
            for release in {bench.release for bench in benches}
        }
        for name, make in cases:
            with tempfile.TemporaryDirectory() as scratch:
                case, conversions = None, dict[int | None, Conversion]()
                for bench in benches:
                    folder, study = Path(scratch, str(bench.release)), kept / bench.name / name
                    folder.mkdir(exist_ok=True)
                    try:
                        with guarded():
                            case = case or make(folder)
                            if bench.release not in conversions:
                                conversions[bench.release] = converters[bench.release].convert(case, folder)
                            outcome = bench.judge(case, conversions[bench.release])
                    except (InputError, UnsupportedError, InternalError) as error:
                        status = INTERNAL if isinstance(error, InternalError) else REFUSED
                        outcome = Outcome(status, " ".join(str(error).split()))
                    shutil.rmtree(study, ignore_errors=True)
                    if case and outcome.status in FAULTS:
                        _keep(case, outcome, shutil.copytree(folder, study))
                    yield name, bench, outcome


def _keep(case: Case, outcome: Outcome, folder: Path) -> None:
    (folder / "case.txt").write_text(f"{outcome.status}: {outcome.detail}\n{case.description}\n")
    for prefix, arrays in (("in", case.inputs), ("out", case.expected)):
        for index, array in enumerate(arrays):
            np.save(folder / f"{prefix}{index}.npy", array)
