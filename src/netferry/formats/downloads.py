"""What a failed download leaves in place of a weights file."""

from __future__ import annotations

import re

from netferry.errors import InputError

_HEAD_BYTES = 64


def check_weights(name: object, data: bytes | memoryview) -> None:
    """Raw weights may start with any bytes, so only unmistakable texts are refused."""
    head = bytes(data[:_HEAD_BYTES])
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"the weights file {name} is a Git LFS pointer. Fetch the real file with `git lfs pull`.")
    if re.match(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head>|body|\?xml)", head):
        raise InputError(f"the weights file {name} is an HTML page. Download it again, from the link to the raw file.")
