"""`netferry.convert` with `task="generate"`: the same walk, for the graphs of a text generator."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from netferry import rewrite, writers
from netferry._version import __version__
from netferry.api.options import Options, checked_tolerance, device_kinds, plain_name
from netferry.api.publishing import Staging
from netferry.errors import CUT_HINT, Decline, UnsupportedError, VerificationError, without_remedies
from netferry.plugin import loading
from netferry.precision.quantizing.results import Examples, Figures, Quantization
from netferry.progress import measured_stage, stage
from netferry.readers.specs import as_sequence, parse_specs
from netferry.report import FORMAT_VERSION, Binding, Delivery, Model, Report, SourceName
from netferry.report.stored import as_data, as_json, fingerprint, with_earlier_targets
from netferry.tasks.generation import capture, pretrained, quantizing, settings
from netferry.tasks.generation.checking import Judge, Outcome
from netferry.tasks.generation.shipping import Shipper
from netferry.tasks.generation.trials import Trial, trials_of
from netferry.verify.comparison import TOLERANCES
from netferry.verify.results import Verdict
from netferry.verify.shipping import Fleet, Shipping
from netferry.writers.generating import Decoding, Generator, LoweredGenerator

# Runtimes round each product's input too, in blocks, which the reference does not.
_BLOCKS_TOLERANCE = 0.1


class _Made(NamedTuple):
    lowered: LoweredGenerator
    files: Sequence[Path]
    verdict: Verdict = Verdict("skipped")
    quantization: Quantization | None = None


def run(options: Options, stack: ExitStack) -> tuple[list[Path], Report]:
    job = _Generation(options, stack)
    generator = job.read()
    lowered = {target: job.lower(generator, target) for target in options.targets}
    return job.publish(generator, {target.name: job.make(generator, target, x) for target, x in lowered.items()})


class _Generation:
    def __init__(self, options: Options, stack: ExitStack) -> None:
        self.options, self.stem, self.warnings = options, plain_name(options.name or "model"), list[str]()
        self.given, self.limit = parse_specs(options.inputs), checked_tolerance(options.tolerance)
        shipping = Shipping(device_kinds(options.device), options.device_command, options.release)
        checked = options.targets if options.verify else ()
        self.fleets = {target: stack.enter_context(Fleet(target, shipping, own=True)) for target in checked}
        self.warnings += [warning for fleet in self.fleets.values() for warning in fleet.warnings]
        self.model, self.folder = stack.enter_context(pretrained.opened(options.model, options.trust))
        self.sources = sorted(self.folder.glob("*.safetensors")) if self.folder else []
        self.staging = stack.enter_context(Staging(Path(options.out or self.folder or ""), self.sources))
        self.rules = stack.enter_context(loading.loaded(as_sequence(options.plugins)))
        # A target may take fewer lengths than another, and then needs other prompts.
        self.tried: Decoding | None = None
        self.trials: list[Trial] = []

    def read(self) -> Generator:
        self.source = settings.source_of(self.model, self.given)
        with stage("Reading the model"):
            generator = capture.captured(self.model, self.source, self.warnings)
        with stage("Simplifying"):
            for graph in generator.graphs.values():
                rewrite.simplify(graph, self.rules)
        return generator

    def lower(self, generator: Generator, target: writers.Target, precision: str = "") -> LoweredGenerator:
        options = self.options.writing._replace(precision=precision or self.options.writing.precision)
        with stage(f"Converting to {target.name}"):
            try:
                return generator.lowered(target, options)
            except Decline as reason:
                raise UnsupportedError(f"The model cannot generate on {target.name}: {reason}.") from reason
            except UnsupportedError as refusal:
                gaps = [gap._replace(remedy="") if gap.remedy == CUT_HINT else gap for gap in refusal.gaps]
                raise UnsupportedError(without_remedies(refusal.args[0], [CUT_HINT]), gaps) from None

    def make(self, generator: Generator, target: writers.Target, lowered: LoweredGenerator) -> _Made:
        """A float model that is to be quantised is written aside, and only if it is run."""
        options, fleet = self.options, self.fleets.get(target)
        if fleet is None:
            made = self._quantized(generator, target)[1] if options.quantizes else _Made(lowered, [])
            return made._replace(files=self._save(made.lowered))
        if lowered.decoding != self.tried:
            self.tried, self.trials = lowered.decoding, trials_of(self.model, lowered.decoding, self.source, self.given)
        aside = self.staging.folder / f".float-{target.name}" if options.quantizes else None
        files, tolerance = self._save(lowered, aside), self._tolerance(TOLERANCES[options.writing.precision])
        judge = Judge(fleet.plain, files, tolerance)
        outcome = judge.outcome(self.trials, tokens=True)
        made = _Made(lowered, files, judge.verdict(target.name, outcome, self.limit is not None))
        if options.quantizes and not outcome.problem:
            made, outcome = self._checked_blocks(generator, target, made, outcome)
        return self._shipped(made, fleet, outcome) if target.has_devices and not outcome.problem else made

    def _shipped(self, made: _Made, fleet: Fleet, plain: Outcome) -> _Made:
        """Quantised files are held against their own results in fp32."""
        trials, truth, exact, halved = self.trials, "transformers", made.verdict.tolerance or 0, TOLERANCES["fp16"]
        if made.quantization:
            trials = [trial._replace(logits=logits) for trial, logits in zip(trials, plain.logits)]
            truth, halved = "fp32", _BLOCKS_TOLERANCE
        fleet.plain.worker.close()
        shipper = Shipper(made.lowered, self.stem, lambda: self._save(made.lowered), trials, truth)
        verdict = made.verdict.with_devices(shipper.run(fleet, made.files, self._tolerance(halved)))
        self.warnings += shipper.warnings
        # What is published must be what was checked.
        if shipper.has_pinned and (problem := Judge(fleet.plain, shipper.files, exact).outcome(trials[:1]).problem):
            verdict = verdict._replace(status="failed", message=f"With its pins, the model {problem}.")
        return made._replace(files=shipper.files, verdict=verdict)

    def _tolerance(self, default: float) -> float:
        return default if self.limit is None else self.limit

    def _quantized(self, generator: Generator, target: writers.Target) -> tuple[Generator, _Made]:
        options = self.options.writing._replace(precision=self.options.precision)
        rounded, outcome = quantizing.quantized(generator, target, options)
        return rounded, _Made(self.lower(rounded, target, options.precision), [], quantization=outcome)

    def _checked_blocks(
        self, generator: Generator, target: writers.Target, floats: _Made, before: Outcome
    ) -> tuple[_Made, Outcome]:
        rounded, made = self._quantized(generator, target)
        files, trials = self._save(made.lowered), self.trials[:-1]
        with stage("Computing the rounded model"):
            expected = [quantizing.as_rounded(rounded, trial) for trial in trials]
        tolerance = self._tolerance(_BLOCKS_TOLERANCE)
        judge = Judge(self.fleets[target].plain, files, tolerance, "the source with its weights rounded")
        outcome = judge.outcome(expected)
        verdict = judge.verdict(target.name, outcome, self.limit is not None)
        if outcome.problem or made.quantization is None:
            return made._replace(files=files, verdict=verdict), outcome
        own, whole = (sum(file.stat().st_size for file in group) for group in (files, floats.files))
        measured = made.quantization._replace(
            examples=Examples(0, len(trials), 0, True),
            measure="relative error",
            error=quantizing.relative_error(outcome.logits, trials),
            figures=Figures(own, whole, outcome.ms, before.ms),
        )
        verdict = verdict._replace(message=f"In fp32: {floats.verdict.message}\n{verdict.message}")
        return _Made(made.lowered, files, verdict, measured), outcome

    def _save(self, lowered: LoweredGenerator, aside: Path | None = None, stem: str = "") -> list[Path]:
        folder = aside or self.staging.folder
        folder.mkdir(exist_ok=True)
        with measured_stage("Writing the weights", self.options.progress) as written:
            return lowered.save(folder, stem or self.stem, written)

    def publish(self, generator: Generator, made: dict[str, _Made]) -> tuple[list[Path], Report]:
        for fleet in self.fleets.values():
            fleet.close()
        failures = [x.verdict.message or "" for x in made.values() if x.verdict.status == "failed"]
        stem, keep = self.stem + ".failed" * bool(failures), self.options.keep
        for name, x in made.items():
            files = self._save(x.lowered, stem=stem) if failures and keep else list(x.files)
            if self.options.cpp and isinstance(x.lowered, writers.WithHeader):
                files.append(self.staging.write(f"{stem}_{name}.h", x.lowered.header(stem, ())))
            made[name] = x._replace(files=files)
        report = Report.of(self._described(generator), {name: self._delivery(x) for name, x in made.items()})
        stored = with_earlier_targets(report, self.staging.out / f"{stem}.report.json", self.sources)
        files = [
            *(file for x in made.values() for file in x.files),
            self.staging.write(f"{stem}.report.json", as_json(stored)),
        ]
        published = self.staging.publish(files if keep or not failures else [])
        if not failures:
            return published, report
        ending = f"Kept as {', '.join(map(str, published))}." if keep else "Nothing was written; --keep keeps it."
        raise VerificationError("\n".join([*failures, ending]), as_data(report))

    def _described(self, generator: Generator) -> Model:
        """By what the script takes and gives. Each target's details have its graphs' own inputs and outputs."""
        name = Path(os.path.abspath(self.folder)).name if self.folder else type(self.model).__name__
        values = [*(generator.encoder.inputs if generator.encoder else ()), generator.decoder.inputs[0]]
        inputs, outputs = [writers.Port.of(x.name, *x.type) for x in values], writers.source_ports(generator.decoder)[1]
        caches = len(generator.empty_caches)
        notes = [
            *generator.decoder.notes,
            f"It generates with {caches} caches, and reads up to {generator.decoding.limit:,} tokens.",
        ]
        source = SourceName(name, "transformers", fingerprint(self.sources))
        warnings = list(dict.fromkeys(self.warnings))
        return Model(FORMAT_VERSION, __version__, source, inputs, outputs[:1], {}, [], notes, warnings, task="generate")

    def _delivery(self, made: _Made) -> Delivery:
        def described(part: writers.Converted) -> dict[str, object]:
            own, held = writers.source_ports(part.graph), (part.lowered.inputs, part.lowered.outputs)
            inputs, outputs = (list(map(Binding.of, *pair)) for pair in zip(own, held))
            return {**part.lowered.details, "inputs": inputs, "outputs": outputs}

        details = {
            "decoding": made.lowered.decoding,
            "graphs": {name: described(part) for name, part in made.lowered.parts.items()},
        }
        names, notes = [file.name for file in made.files], list(dict.fromkeys(made.lowered.notes))
        return Delivery(names, self.options.precision, None, None, details, notes, made.verdict, made.quantization)
