"""`netferry verify`: the check of a conversion, on files that already exist."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from netferry.api.options import check_budget, check_devices, checked_tolerance, device_kinds, release_date
from netferry.errors import InputError, VerificationError, guarded
from netferry.plugin import loading
from netferry.readers.pictures import Numbers, Pictures
from netferry.readers.source import Source
from netferry.report import Delivery, Model, Report
from netferry.report.stored import as_data, recorded_inputs
from netferry.runtimes.runtime import Runtime
from netferry.verify.existing import Existing
from netferry.verify.results import Verdict
from netferry.verify.shipping import Fleet, Shipping, device_verdict, imitation_verdict, trials_for_devices
from netferry.verify.truth import Truth
from netferry.verify.verdict import Check, run_trials


def verify(
    model: str | Path,
    converted: str | Path,
    inputs: Sequence[object] = (),
    *,
    inputs2: Sequence[object] = (),
    outputs: Sequence[str] = (),
    precision: str | None = None,
    plugins: Sequence[object] = (),
    against: str | None = None,
    expect: Sequence[object] = (),
    ncnn_version: int | str | None = None,
    device: str | Sequence[str] = (),
    device_command: str | Sequence[str] | None = None,
    tolerance: float | None = None,
    mean: Numbers = None,
    std: Numbers = None,
    bgr: bool = False,
    trust: bool = False,
    fix: object = None,
    method: str | None = None,
    calibrate: object = None,
    budget: float | None = None,
) -> Report:
    """Raises VerificationError if the check fails."""
    with guarded(), ExitStack() as stack:
        limit, existing = checked_tolerance(tolerance), Existing(Path(converted))
        recorded, precision = recorded_inputs(existing), precision or existing.contents.precision
        if calibrate is None and recorded.quantized:
            raise InputError(
                f"{existing.path} is quantised to {recorded.quantized}, so it is judged by its accuracy on real "
                "examples. Give those with --calibrate."
            )
        check_budget(budget, calibrate)
        if calibrate is not None and (against or expect or limit is not None):
            raise InputError("--against, --expect and --tolerance do not apply with --calibrate. Use --budget.")
        check_devices([existing.target], device, device_command)
        if ncnn_version is not None and not existing.target.has_devices:
            raise InputError("--ncnn-version applies to ncnn only. Drop it.")
        shipping = Shipping(device_kinds(device), device_command, release_date(ncnn_version))
        fleet = stack.enter_context(Fleet(existing.target, shipping, own=False))
        if fleet.warnings:
            raise InputError(f"ncnn {shipping.release} is not set up. Run `netferry devices setup {shipping.release}`.")
        pictures = Pictures.of(mean, std, bgr)
        pictures = recorded.pictures if pictures == Pictures() else pictures
        inputs_given, fixed, method = recorded.completed(inputs), recorded.with_fixed(fix), method or recorded.method
        source = Source(model, inputs_given, inputs2, None, pictures, trust, fixed, method, bool(recorded.state))
        stack.enter_context(source.evaluating())
        truth = stack.enter_context(closing(Truth(source, against, expect)))
        stack.enter_context(loading.loaded(plugins))
        graph = source.read(outputs)

        def check_in(runtime: Runtime, precision: str) -> Check:
            runtime.load(existing.contents.files, recorded.ports)
            return Check(existing.target.name, runtime, graph, precision, limit=limit)

        if calibrate is not None:
            from netferry.precision.quantizing import accuracy, split
            from netferry.precision.quantizing import existing as quantized
            from netferry.readers.example_sets import examples_for

            examples = stack.enter_context(examples_for(calibrate, graph, pictures))
            source.warnings += examples.warnings
            budget = next(x for x in (budget, recorded.budget, accuracy.DEFAULT_BUDGET) if x is not None)
            held_back = split.Split.of(examples).held_back
            outcome = quantized.measured(graph, held_back, budget, fleet, partial(check_in, precision="fp32"))
        else:
            outcome = _checked(check_in(fleet.plain, precision), fleet, check_in, truth, existing)
            if outcome.status == "failed" and graph.symbols() and not (inputs or recorded.specs):
                hint = "If it was converted for fixed sizes, give those with --input."
                outcome = outcome._replace(message=f"{outcome.message}\n{hint}")
        entry = Delivery(
            [file.name for file in existing.contents.files], recorded.quantized or precision, check=outcome
        )
        report = Report.of(Model.of(source, graph), {existing.target.name: entry})
    if outcome.status == "failed":
        raise VerificationError(outcome.message or "", as_data(report))
    return report


def _checked(
    check: Check, fleet: Fleet, check_in: Callable[[Runtime, str], Check], truth: Truth, existing: Existing
) -> Verdict:
    trials, warnings, devices = run_trials([check], truth, check.graph), truth.source.warnings, []
    if fleet.imitation and not check.failed:
        trials = trials_for_devices(fleet.plain, trials)
        verdict, problem = imitation_verdict(check_in(fleet.imitation, "fp16").repeat(trials), fleet.imitation)
        devices.append(verdict)
        warnings += [problem] if problem and not fleet.devices else []
    others = [] if check.failed else [check_in(runtime, "fp16").repeat(trials) for runtime in fleet.devices]
    for each in (check, *others):
        each.locate(truth, partial(existing.search, each))
        warnings += each.warnings
    return check.verdict().with_devices([*devices, *map(device_verdict, others)])
