"""`NamedTuple`, for the modules that every conversion imports.

Before Python 3.14, typing's own compiles and checks each annotation, which was a twentieth of a small conversion.
"""

import sys
from collections import namedtuple
from typing import TYPE_CHECKING

__all__ = ["NamedTuple"]

if TYPE_CHECKING or sys.version_info >= (3, 14):
    from typing import NamedTuple
else:

    class _Declaring(type):
        def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, object]) -> type:
            fields = body["__annotations__"]
            defaults = [body.pop(field) for field in fields if field in body]
            record = namedtuple(name, fields, defaults=defaults, module=body["__module__"])
            for key, item in body.items():
                setattr(record, key, item)
            return record

    NamedTuple = type.__new__(_Declaring, "NamedTuple", (), {})
