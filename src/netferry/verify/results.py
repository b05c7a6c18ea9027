"""What a check finds. The field names are the report's keys; an infinite error means NaN, infinity or another size."""

from collections.abc import Mapping, Sequence

from netferry.ir import Origin
from netferry.records import NamedTuple

_KINDS = {
    "given": "the given inputs",
    "generated": "generated inputs",
    "picture": "a generated picture",
    "held back": "the examples that were held back",
    "larger values": "inputs of larger magnitude",
}


class Place(NamedTuple):
    """A source op."""

    op: str
    module: str
    class_: str
    location: str

    @staticmethod
    def of(origin: Origin, op: str = "") -> "Place":
        return Place(origin.op or op, origin.path, origin.module_class, origin.location)

    def __str__(self) -> str:
        details = ", ".join(filter(None, (self.class_, self.location)))
        return f"{self.op} at {self.module or 'the top level'}" + (f" ({details})" if details else "")


class LayerError(NamedTuple):
    """A runtime's layer, the source op that it comes from, and how far its result is from the source's."""

    layer: str
    op: str
    module: str
    class_: str
    location: str
    fused: Sequence[Place]
    error: float
    # For the first layer that differs, the source ops since the last layers that agree.
    covers: Sequence[Place] | None = None


class OutputError(NamedTuple):
    name: str
    error: float
    # In a quantised model: what exceeds the tolerance, as a multiple of what other roundings do to the source.
    steps: float | None = None


class Run(NamedTuple):
    """`inputs` is the example's kind. `outputs` is None if the model did not run."""

    inputs: str
    shapes: Sequence[Sequence[int]]
    compared_with: str
    outputs: Sequence[OutputError] | None = None
    excused: str | None = None
    # In a quantised model: how many inner tensors were compared one by one.
    layers_compared: int | None = None
    # In a model with state: which call since a reset this is, from 1.
    call: int | None = None

    def __str__(self) -> str:
        kind = f"call {self.call} of a stream" if (self.call or 1) > 1 else _KINDS.get(self.inputs, "an unseen shape")
        return f"{kind} {' '.join(str(list(shape)).replace(' ', '') for shape in self.shapes)}"


class Fp16Hazard(NamedTuple):
    layer: str
    problem: str


class DeviceVerdict(NamedTuple):
    """A run with the runtime's default options. `status` is "passed", "failed" or, for the imitation, "warned"."""

    device: str
    description: str
    emulated: bool
    status: str
    message: str
    tolerance: float
    error: float
    runs: Sequence[Run]
    # The layers that were pinned to make it pass: "fp32_arithmetic" or "fp32" for each.
    repaired: Mapping[str, str] | None = None
    layers: Sequence[LayerError] | None = None
    first_difference: LayerError | None = None


class Verdict(NamedTuple):
    """`status` is "passed", "failed", "not run" or "skipped"."""

    status: str
    message: str | None = None
    runtime: str | None = None
    tolerance: float | None = None
    tolerance_given: bool | None = None
    runs: Sequence[Run] | None = None
    layers: Sequence[LayerError] | None = None
    first_difference: LayerError | None = None
    fp16_hazards: Sequence[Fp16Hazard] | None = None
    keep_fp32: Sequence[str] | None = None
    devices: Sequence[DeviceVerdict] | None = None

    def with_devices(self, devices: Sequence[DeviceVerdict]) -> "Verdict":
        failures = [device.message for device in devices if device.status == "failed"]
        verdict = self._replace(devices=devices or None)
        return verdict._replace(status="failed", message="\n".join(failures)) if failures else verdict
