"""The child's side of `process.Worker`: answer calls until the parent closes the pipe."""

from __future__ import annotations

import gc
import importlib
import os
import pickle
import sys
import warnings
from contextlib import suppress


def serve() -> None:
    # Runtimes print to standard output, so the replies move to a descriptor of their own.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    gc.disable()
    warnings.simplefilter("ignore")
    for name in ("netferry.verify.runtimes", *sys.argv[1:]):
        with suppress(Exception):  # The call that needs the module reports this.
            importlib.import_module(name)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        module, name = function.split(".")
        try:
            reply = True, getattr(importlib.import_module(f"netferry.verify.{module}"), name)(*arguments)
        except Exception as error:
            reply = False, f"{type(error).__name__}: {str(error).strip()[:600]}"
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


if __name__ == "__main__":
    serve()
