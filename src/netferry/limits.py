"""Bounds on what a model file may ask for. Each is far above what real models need."""

from collections.abc import Sequence

from netferry.errors import InputError

NESTING = 100
NODES = 1_000_000
UNROLLED_STEPS = 20_000
# An endless loop is refused only when it reaches its limit, so where the count is not known the limit is lower.
WHILE_STEPS = 2_000
RANK = 32
TENSOR_BYTES = 1 << 36
# Program text, pickles and JSON are parsed in memory, so they get a tighter bound than weights.
TEXT_BYTES = 1 << 29
DECOMPRESSED_BYTES = 1 << 33
COMPRESSION_RATIO = 200


def check(what: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise InputError(
            f"{what} is {amount:,}, above the limit of {limit:,}. "
            "The file is damaged or not a real model: export it again, or convert it in parts."
        )


def check_tensor(shape: Sequence[object], element_bytes: int) -> None:
    """Dynamic sizes and zeros count as 1: work along the other axes may not notice that a tensor is empty."""
    total = element_bytes
    for size in shape[:RANK]:
        if isinstance(size, int) and size > 1:
            total *= size
    if len(shape) > RANK or total > TENSOR_BYTES:
        check("a tensor's rank", len(shape), RANK)
        check("a tensor's size in bytes", total, TENSOR_BYTES)
