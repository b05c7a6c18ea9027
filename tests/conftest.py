import numpy as np
import pytest

from tests.ncnn_writer.test_writer import RANDOM


@pytest.fixture(autouse=True)
def same_numbers_in_any_order():
    """Several files draw from this generator, and xdist deals them out as its workers come free."""
    RANDOM.bit_generator.state = np.random.default_rng(1).bit_generator.state
