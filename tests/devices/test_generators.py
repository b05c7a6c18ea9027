"""A generator on a phone's CPU, on a GPU and on an old release."""

import pytest

from tests.support.generators import converted, seeded


@pytest.mark.parametrize(
    ("family", "release"), [("llama", None), ("gptj", None), ("llama", 20240102), ("t5", 20260526)]
)
def test_a_generator_is_right_with_default_options(family, release, device, tmp_path):
    kinds = ["cpu"] if release else ["arm", "vulkan"]
    for kind in kinds:
        device(kind, release)
    result, script = converted(seeded(family), tmp_path, device=kinds, ncnn_version=release)
    devices = result.report["targets"]["ncnn"]["check"]["devices"]
    assert [(x["device"], x["status"]) for x in devices] == [(kind, "passed") for kind in kinds]
    assert not result.warnings and script["OLDEST_NCNN"] <= (release or 99999999)
    assert all(bool(shape) == bool(release) for shape in script["CACHES"].values())
