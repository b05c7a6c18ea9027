"""`netferry.convert`: read, simplify, lower, write, verify, publish."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netferry import rewrite, writers
from netferry.api.lowering import Lower, Made, lower_all
from netferry.api.options import Options, PathLike, checked_tolerance, device_kinds, plain_name
from netferry.api.publishing import Staging
from netferry.errors import InputError, NetferryError, UnsupportedError, VerificationError, guarded
from netferry.ir import Graph
from netferry.ir.mapping import unmap_unused
from netferry.plugin import loading
from netferry.progress import measured_stage
from netferry.readers.pictures import Numbers
from netferry.readers.source import Source, weight_files
from netferry.readers.specs import as_sequence
from netferry.records import NamedTuple
from netferry.report import Model, Report
from netferry.report.stored import as_data, as_json, fingerprint, with_earlier_targets
from netferry.verify.results import Verdict

if TYPE_CHECKING:
    from netferry.api.quantizing import Quantizing
    from netferry.api.tuning import Tuner
    from netferry.precision.quantizing.accuracy import Metric
    from netferry.verify.checking import Checker


class Result(NamedTuple):
    """The published files, with the report last, and the report's content."""

    files: list[Path]
    report: dict[str, Any]

    @property
    def verified(self) -> bool:
        """Whether every target ran in its runtime and gave the source's numbers."""
        return self.report["verified"]

    @property
    def warnings(self) -> list[str]:
        return self.report["warnings"]


def convert(
    model: object,
    to: str | Sequence[str] = "ncnn",
    inputs: object = None,
    out: PathLike | None = None,
    *,
    inputs2: object = None,
    weights: PathLike | None = None,
    name: str | None = None,
    outputs: str | Sequence[str] = (),
    precision: str = "fp32",
    keep_fp32: str | Sequence[str] = (),
    opset: int | str | None = None,
    external_data: str = "",
    plugins: PathLike | Sequence[PathLike] = (),
    custom_ops: Mapping[str, str] | None = None,
    module_ops: str | Sequence[str] = (),
    verify: bool = True,
    against: str | None = None,
    expect: object = None,
    keep: bool = False,
    layer_errors: bool = False,
    html: bool = False,
    progress: writers.Progress | None = None,
    ncnn_version: int | str | None = None,
    device: str | Sequence[str] = (),
    device_command: str | Sequence[str] | None = None,
    tolerance: float | None = None,
    mean: Numbers = None,
    std: Numbers = None,
    bgr: bool = False,
    cpp: bool = False,
    trust: bool = False,
    fix: Mapping[str, object] | Sequence[str] | None = None,
    method: str | None = None,
    stateful: bool = False,
    calibrate: object = None,
    budget: float | None = None,
    metric: Metric | None = None,
    tune: bool = False,
    task: str | None = None,
) -> Result:
    """Convert a model file, a `torch.nn.Module` or a `YOLO`, run the result in its runtime, and compare the two.

    `to` is "ncnn", "onnx", "pnnx" or several. `inputs` holds a tensor, an array, a .npy file, a picture or a text like
    "ids:1,L=16:i64" for each input; sizes that differ in `inputs2` become dynamic. The files are called `name` and go
    in `out`, by default beside the model. `progress` gets the weight bytes written so far, and their total. The other
    arguments are those of `netferry convert`.

    Raises InputError, UnsupportedError or VerificationError, and then leaves earlier outputs as they were.
    """
    options = Options(**locals())
    with unmapping():
        files, report = run(options)
    for warning in report.model.warnings:
        warnings.warn(warning, stacklevel=2)
    return Result(files, as_data(report))


@contextmanager
def unmapping() -> Iterator[None]:
    """For a caller whose process goes on: no file of the model stays mapped, even while an error is held."""
    try:
        yield
    except NetferryError as error:
        import traceback

        cause: BaseException | None = error
        while cause is not None:
            traceback.clear_frames(cause.__traceback__)
            cause = cause.__cause__ or cause.__context__
        raise
    finally:
        unmap_unused()


def run(options: Options) -> tuple[list[Path], Report]:
    """The published files and the report."""
    with guarded(), ExitStack() as stack:
        options.check()
        if options.task:
            return _generating().run(options, stack)
        job = _Conversion(options, stack)
        graph = job.read()
        as_read = graph.copy() if options.verify or options.html else graph
        made = job.verify(as_read, job.write(job.lower(graph)))
        return job.publish(graph, as_read, job.quantize(made))


def _generating() -> Any:
    from importlib.util import find_spec

    if missing := [name for name in ("torch", "transformers") if find_spec(name) is None]:
        raise InputError(f"--task generate needs {' and '.join(missing)}. Run: pip install 'netferry[generate]'")
    from netferry.api import generating

    return generating


class _Conversion:
    """The steps of one conversion. What must be undone after it goes on `stack`."""

    def __init__(self, options: Options, stack: ExitStack) -> None:
        self.options, self.stack = options, stack
        self.quantizing: Quantizing | None = None
        self.source = source = Source(
            options.model,
            options.inputs,
            options.inputs2,
            options.weights,
            options.pictures,
            options.trust,
            options.fix,
            options.method,
            options.stateful,
        )
        names = [target.name for target in options.targets]
        folder, stem = source.place(names, None if options.out is None else Path(options.out))
        self.stem, self.companions = plain_name(options.name or stem), source.companions(names)
        self.staging = stack.enter_context(Staging(folder, [source.path] if source.path else []))
        for target in options.targets:
            self.staging.check_destination(self.stem + target.ending)
        self.tuner: Tuner | None = None
        if options.tune:
            from netferry.api import tuning

            self.tuner = tuning.Tuner(options, source, self.staging.folder, stack)
        self.lower_last: Lower = self.tuner.lower if self.tuner else writers.lower
        self.checker: Checker | None = None
        if options.verify:
            from netferry.verify import checking

            expect, limit = as_sequence(options.expect), checked_tolerance(options.tolerance)
            self.checker = stack.enter_context(checking.Checker(source, options.against, expect, limit))
            shipping = checking.Shipping(device_kinds(options.device), options.device_command, options.release)
            for target in options.targets:
                self.checker.start(target, shipping)
        stack.enter_context(source.evaluating())
        self.user_rules: list[rewrite.Rule] = stack.enter_context(loading.loaded(as_sequence(options.plugins)))

    def read(self) -> Graph:
        options, source = self.options, self.source
        graph = source.read(as_sequence(options.outputs), options.custom_ops or {}, as_sequence(options.module_ops))
        for spec, value in zip(source.examples[0] if source.examples else (), graph.inputs):
            if spec.name and spec.name != value.name:
                graph.notes.append(f"--input {spec.name} is the model's input {value.name!r}, which keeps that name.")
        for target in options.targets:
            if options.module_ops and not target.keeps_modules:
                graph.notes.append(f"The {target.name} model holds the layers of each kept module, so that it runs.")
        self.mapped = weight_files(graph)
        self.staging.protected += [file.path for file in self.mapped]
        if options.quantizes:
            from netferry.api import quantizing

            self.quantizing = quantizing.Quantizing(options, source, graph, self.user_rules, self.stack)
        return graph

    def lower(self, graph: Graph) -> list[writers.Converted]:
        try:
            results = self._lowered(graph, writers.lower if self.quantizing else self.lower_last)
        except UnsupportedError as refusal:
            from netferry.api.cutting import advise

            advise(refusal, self.source, as_sequence(self.options.outputs), self._try_cut)
            raise
        self.source.require_examples_covered(graph)
        self.source.warnings += [warning for result in results for warning in result.lowered.warnings]
        return results

    def _lowered(self, graph: Graph, lower: Lower = writers.lower) -> list[writers.Converted]:
        return lower_all(graph, self.options.targets, self.options.writing, self.user_rules, lower)

    def _try_cut(self, whole: Graph, outputs: Sequence[str]) -> None:
        options = self.options
        self._lowered(self.source.shaped(whole, outputs, options.custom_ops or {}, as_sequence(options.module_ops)))

    def write(self, results: Sequence[writers.Converted]) -> list[Made]:
        """A float model that is to be quantised is written aside, and only if it is run."""
        made = []
        for result in results:
            if self.quantizing is None or result.target.integers is None:
                files = self._save(result, self.stem)
            else:
                aside = self.staging.folder / f".float-{result.target.name}"
                aside.mkdir()
                files = self._save(result, self.stem, aside) if self.quantizing.measures(result) else []
            made.append(Made(result, files, Verdict("skipped")))
        return made

    def _save(self, result: writers.Converted, stem: str, aside: Path | None = None) -> list[Path]:
        with measured_stage("Writing the weights", self.options.progress) as written:
            return result.lowered.save(aside or self.staging.folder, stem, written)

    def verify(self, as_read: Graph, made: Sequence[Made]) -> Sequence[Made]:
        if self.checker is None:
            return made
        from netferry.precision.settling import settled

        results, saved, verdicts = [x.result for x in made], [x.files for x in made], []
        checks = self.checker.check_all(as_read, results, saved, self.options.layer_errors or self.options.html)
        for result, files in zip(results, saved):
            ships = self.quantizing is None or result.target.integers is None
            verdicts.append(
                settled(self.checker, checks[result.target], result, files, self.stem, self.user_rules, ships)
                if result.target in checks
                else Verdict("not run", "Not verified.")
            )
        return list(map(Made, results, saved, verdicts))

    def quantize(self, made: Sequence[Made]) -> Sequence[Made]:
        if self.quantizing is None or any(x.verdict.status == "failed" for x in made):
            return made
        steps = self.checker, self.stem, partial(self._save, stem=self.stem), self.lower_last
        return [self.quantizing.quantized(x, *steps) if x.result.target.integers else x for x in made]

    def publish(self, graph: Graph, as_read: Graph, made: Sequence[Made]) -> tuple[list[Path], Report]:
        """What a failure publishes has a name that replaces no good file. The page is of most use then."""
        if self.checker is not None:
            # A runtime may hold its files open, which would stop them being moved on Windows.
            self.checker.close()
        failures = [x.verdict.message or "" for x in made if x.verdict.status == "failed"]
        stem, keep = self.stem + ".failed" * bool(failures), self.options.keep
        if failures and keep:
            made = [x._replace(files=self._save(x.result, stem)) for x in made]
        for file in self.mapped:
            file.require_untouched()
        sources = sorted({self.source.path, *(file.path for file in self.mapped)}) if self.source.path else []
        model = Model.of(self.source, graph, fingerprint(sources))
        wanted = [x.result for x in made] if self.options.cpp or self.options.html else ()
        headers = {x.target.name: text for x in wanted if (text := x.header(stem, model.pictures or ()))}
        if self.options.cpp:
            staged = {name: [self.staging.write(f"{stem}_{name}.h", text)] for name, text in headers.items()}
            made = [x._replace(files=[*x.files, *staged.get(x.result.target.name, ())]) for x in made]
        tuned = self.tuner.results if self.tuner else {}
        report = Report.of(model, {x.result.target.name: model.delivery(*x, tuned.get(x.result.target)) for x in made})
        stored, pages = with_earlier_targets(report, self.staging.out / f"{stem}.report.json", sources), []
        if self.options.html:
            from netferry.report.page import page

            pages.append(self.staging.write(f"{stem}.report.html", page(report, as_read, headers, self.user_rules)))
        files = [
            *(file for x in made for file in x.files),
            *(self.staging.write(name, text) for name, text in self.companions.items() if not failures),
            *pages,
            self.staging.write(f"{stem}.report.json", as_json(stored)),
        ]
        published = self.staging.publish(files if keep or not failures else pages)
        if not failures:
            return published, report
        ending = f"Kept as {', '.join(map(str, published))}." if keep else "Nothing was written; --keep keeps it."
        if pages and not keep:
            ending = f"Only {published[0]} was written; --keep keeps the model too."
        raise VerificationError("\n".join([*failures, ending]), as_data(report))
