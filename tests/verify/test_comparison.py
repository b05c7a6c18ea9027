import numpy as np
import pytest

from netferry.verify.comparison import compare, weakness

INF, NAN = np.inf, np.nan


def floats(*numbers):
    return np.array(numbers, np.float32)


@pytest.mark.parametrize(
    ("actual", "expected", "passes"),
    [
        (floats(100, 0.005), floats(100, 0), True),
        (floats(100, 0.02), floats(100, 0), False),
        (floats(2e-9, 1e-9), floats(1e-9, 2e-9), False),
        (floats(1, NAN), floats(1, NAN), True),
        (floats(1, NAN), floats(1, 2), False),
        (floats(1, 2), floats(1, NAN), False),
        (floats(1.5, NAN), floats(1, NAN), False),
        (floats(1, -3.4028235e38), floats(1, -INF), True),
        (floats(1, INF), floats(1, -INF), False),
        (floats(1, INF), floats(1, 1e30), False),
        (floats(2, -INF), floats(1, -INF), False),
        (floats(2, -1e9), floats(1, -1e9), False),
        (floats(3e9, 1e7 + 64), floats(3e9, 1e7), True),
        (floats(1, 1), floats(1), False),
        (floats(), floats(), True),
        (np.float32(1.1), np.float32(1), False),
        (np.array([10**6 + 1]), np.array([10**6]), False),
        (np.array(3), np.array(3), True),
        (floats(1), np.array([1]), False),
    ],
)
def test_compare(actual, expected, passes):
    assert (compare(np.asarray(actual), np.asarray(expected), 1e-4).problem == "") == passes


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        (floats(0, 0), "is constant"),
        (floats(5, 5.00001), "is constant"),
        (floats(1, NAN), "holds NaN"),
        (floats(1, 1e-9, 1e-12), "is saturated"),
        (floats(), "is empty"),
        (np.zeros(20, int), "is constant"),
        (floats(0.3), ""),
        (floats(0, 1, 1), ""),
        (floats(0.1, 0.9), ""),
        (floats(1, -INF), ""),
    ],
)
def test_weakness(output, reason):
    assert weakness(output, 1e-4) == reason
