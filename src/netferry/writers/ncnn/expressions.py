"""Dynamic sizes as ncnn's prefix expressions over the shapes of a layer's inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from netferry.errors import Decline
from netferry.formats.ncnn_layers import AXES
from netferry.ir import Size, Sym, facts, sizes
from netferry.ir.sizes import Atom, Call
from netferry.writers.ncnn.net import Blob

_LONGEST = 250
_MOST_BLOBS = 10


def _letters(blob: Blob) -> list[tuple[Size, str]]:
    # A layer that runs once for each sample sees n = 1, so `n` is never read.
    shape = blob.shape[blob.batched :]
    return list(zip(shape, AXES[len(shape)]))


class Expressions:
    """Collects the blobs that one layer's expressions mention; `blobs` becomes the layer's inputs."""

    def __init__(self, operand: Blob, sources: Sequence[Blob], carrier: Callable[[Size], Blob] | None = None) -> None:
        """`carrier` gives a blob whose length depends on the values in a tensor."""
        self.blobs, self._sources, self._carrier = [operand], sources, carrier

    def text(self, values: Sequence[Size]) -> str:
        result = ",".join(map(self._size, values))
        if len(result) > _LONGEST or len(self.blobs) > _MOST_BLOBS:
            raise Decline("a dynamic size is too involved for ncnn's shape expressions; give the input a fixed size")
        # Before 20260113, the parser reads on past the closing quote of a short string that has no comma.
        return result if "," in result else f"+({result},0)"

    def _read(self, size: Size) -> str | None:
        """The size as some blob's axis plus a constant."""
        for blob in [*self.blobs, *self._sources]:
            for own, letter in _letters(blob):
                if isinstance(own, Sym) and isinstance(offset := size - own, int):
                    if blob not in self.blobs:
                        self.blobs.append(blob)
                    name = f"{self.blobs.index(blob)}{letter}"
                    return f"+({name},{offset})" if offset else name
        return None

    def _size(self, size: Size) -> str:
        if not isinstance(size, Sym):
            return str(size)
        if (found := self._read(size)) is not None:
            return found
        has_floor = all(atom.low >= 0 for monomial in size.terms for atom in monomial)
        if self._carrier and sizes.example(size) is None and (sizes.as_atom(size) or not has_floor):
            # No blob can be empty, so a size that may be 0 is carried by a longer one.
            spare = 0 if facts.holds(size, ">=", 1) else 1
            self._sources = [*self._sources, self._carrier(size + spare)]
            return self._size(size)
        for own, _ in _letters(self.blobs[0]):
            if isinstance(own, Sym) and isinstance(times := sizes.exact_quotient(own, size), int) and times > 0:
                return f"//({self._size(own)},{times})"
            if isinstance(own, Sym) and len(own.terms) > 1 and (rest := sizes.exact_quotient(size, own)) is not None:
                return f"*({self._size(own)},{self._size(rest)})"
        terms = []
        for monomial, factor in size.terms.items():
            parts = [self._atom(atom) for atom in monomial] + ([str(factor)] if factor != 1 or not monomial else [])
            terms.append(functools.reduce("*({},{})".format, parts))
        return functools.reduce("+({},{})".format, terms)

    def _atom(self, atom: Atom) -> str:
        if (found := self._read(Sym({(atom,): 1}))) is not None:
            return found
        if self._carrier and sizes.example(alone := Sym({(atom,): 1})) is None:
            return self._size(alone)
        if not isinstance(atom, Call):
            # An input of more than four axes holds it multiplied by a neighbour.
            for own, _ in (axis for blob in self._sources for axis in _letters(blob)):
                if isinstance(own, Sym) and isinstance(factor := own.terms.get((atom,)), int) and len(own.terms) == 1:
                    return f"//({self._read(own)},{factor})"
            raise Decline(f"no blob has the size {atom}, and ncnn's shape expressions cannot read tensor values")
        operands = f"({self._size(atom.left)},{self._size(atom.right)})"
        if atom.kind != "floordiv":
            return atom.kind + operands
        # ncnn's // truncates, which is flooring only for a quotient that is not negative.
        truncates = facts.holds(atom.left, ">=", 0) and facts.holds(atom.right, ">=", 0)
        return "//" + operands if truncates else f"floor(/{operands})"
