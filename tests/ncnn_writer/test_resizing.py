"""Resizes that take one Interp, or few layers around one, at every size."""

from fractions import Fraction

import pytest

from netferry.ir import sizes
from tests.ncnn_writer.test_writer import graph_of, weights
from tests.support.runtime import assert_close, lowered, run_ncnn, run_reference

NEWEST, OLDER = 20261020, 20250503


def image():
    return 1, 4, sizes.symbol("h", 20), sizes.symbol("w", 31)


def scaled(mode, factor, **attrs):
    def build(b, x):
        size = [n * factor.numerator // factor.denominator for n in x.shape[2:]]
        return b.resize(x, size, mode, scales=[float(factor)] * 2, **attrs)

    return graph_of(build, image())


def types_when_right(graph, release=NEWEST, spatial=((20, 31), (13, 10), (11, 42))):
    for size in spatial:
        inputs = [weights(1, 4, *size)]
        assert_close(run_ncnn(graph, inputs, ncnn_version=release), run_reference(graph, inputs))
    return [layer.type for layer in lowered(graph, "ncnn", ncnn_version=release).layers[1:]]


def test_a_linear_halving_is_a_pooling_on_every_release():
    assert types_when_right(scaled("linear", Fraction(1, 2)), 20240102) == ["Pooling"]


@pytest.mark.parametrize("factor", map(Fraction, ["1/4", "3/10", "3/2"]), ids=str)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_fractional_factor_takes_one_interp(mode, factor):
    graph = scaled(mode, factor, coordinates="asymmetric" if mode == "nearest" else "half_pixel")
    assert types_when_right(graph) == ["Interp"]
    assert lowered(graph, "ncnn").details["oldest_release"] == NEWEST
    older = types_when_right(graph, OLDER)
    assert set(older) <= {"Padding", "Crop", "Split", "Interp"} and older.count("Interp") == 1


def test_a_factor_that_leaves_the_size_as_it_is_still_resamples():
    graph = graph_of(lambda b, x: b.resize(x, [4, 7], "linear", scales=[1.1, 1.1]), (1, 4, 4, 7))
    assert "Padding" in types_when_right(graph, spatial=[(4, 7)])


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_one_pixel_is_spread_by_one_interp(mode):
    graph = graph_of(lambda b, x: b.resize(b.reduce_mean(x, [2, 3], True), x.shape[2:], mode), image())
    assert types_when_right(graph) == ["Split", "Pooling", "Reshape", "Interp"]
    types_when_right(graph, 20240102)


@pytest.mark.parametrize("rounding", ["half_up", "half_down"])
def test_nearest_by_a_whole_factor_only_repeats(rounding):
    assert types_when_right(scaled("nearest", Fraction(3), rounding=rounding)) == ["Interp"]


def test_nearest_that_rounds_down_from_the_centres_does_not():
    assert len(types_when_right(scaled("nearest", Fraction(3), rounding="floor"))) > 1


def test_asymmetric_coordinates_are_aligned_corners_with_one_more_element():
    types = types_when_right(scaled("linear", Fraction(2), coordinates="asymmetric"))
    assert types == ["Padding", "Interp", "Crop", "Crop"]


def test_a_volume_takes_two():
    graph = graph_of(lambda b, x: b.resize(b.reshape(x, (1, 2, 2, 20, 31)), [5, 9, 40], "linear"), (1, 4, 20, 31))
    assert [type for type in types_when_right(graph, spatial=[(20, 31)]) if type != "Reshape"] == ["Interp"] * 2
