"""A text generator as ncnn nets, with the script and the C++ header that run them in turn."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import cast

from netferry.errors import Decline
from netferry.formats.pictures import PictureInput
from netferry.ir import facts, sizes
from netferry.writers import Options, Progress, Target, lower
from netferry.writers.generating import PAST, PRESENT, Generator, part_stem
from netferry.writers.generating.lengths import covered
from netferry.writers.generating.script import script
from netferry.writers.ncnn import releases
from netferry.writers.ncnn.generator.caches import POSITION, with_caches
from netferry.writers.ncnn.generator.tables import EMBED, HEAD, Call, split
from netferry.writers.ncnn.model import NcnnModel, release_note
from netferry.writers.ncnn.script import LOADING

_TABLE_TWICE = "The token table is stored twice, since ncnn's Embed and the output layer hold it in different forms."
_COPIED_CACHES = "{} of {} caches are copied at every token, since {}."


class NcnnGenerator:
    """`encoding` runs once, and `stepping` for each token. A cache has one name, as an input and as an output."""

    def __init__(self, generator: Generator, target: Target, options: Options) -> None:
        release = releases.chosen(options.ncnn_version)
        cached = with_caches(generator.decoder, generator.past, release)
        graphs, lookups = split(generator.graphs | {"decoder": cached.graph})
        calls = {name: Call.of(name, graph) for name, graph in graphs.items()}
        # Nothing may be folded into the output layer's copy of the table.
        self.parts = {x: lower(graph, target._replace(fuses=x != HEAD), options) for x, graph in graphs.items()}
        self.nets = {name: cast(NcnnModel, part.lowered) for name, part in self.parts.items()}
        if any(len(net.inputs) > len(graphs[name].inputs) for name, net in self.nets.items()):
            raise Decline("it draws random numbers or has sizes that come from data, which the script does not feed")
        encoding = [*lookups["encoder"], calls["encoder"]] if generator.encoder else []
        stepping = [*lookups["decoder"], *(calls[name] for name in ("decoder", HEAD) if name in calls)]
        self.encoding, self.stepping = list(map(self._wired, encoding)), list(map(self._wired, stepping))
        # The shape of the zeros that each cache starts as.
        self.caches = {
            name: () if name in cached.opaque else port.sized({POSITION: 1})
            for name, port in zip(calls["decoder"].inputs, self.nets["decoder"].inputs)
            if name.startswith(PAST)
        }
        counted = dict.fromkeys(sizes.symbols_in([cached.position]), generator.past + 1)
        assumptions = [
            facts.Assumption(sizes.substitute(left, counted), relation, sizes.substitute(right, counted))
            for net in self.nets.values()
            for left, relation, right in net.assumptions
        ]
        self.decoding = covered(generator, assumptions)
        newest = max(self.nets.values(), key=lambda net: net.oldest)
        self.oldest, self._shares_table = newest.oldest, False
        self._notes = [release_note(newest.oldest, newest.needing)]
        if copied := len(self.caches) - len(cached.opaque):
            cause = "SDPA cannot compute their attention" if release == releases.NEWEST else f"ncnn {release} has none"
            self._notes.append(_COPIED_CACHES.format(copied, len(self.caches), cause))

    def _wired(self, call: Call) -> Call:
        """The script holds the caller's ids both as floats and as the int32 that Embed reads."""
        ports = self.nets[call.part].inputs
        inputs = [name if port.rows is None else f"{name}:int32" for name, port in zip(call.inputs, ports)]
        return Call(call.part, inputs, [name.replace(PRESENT, PAST) for name in call.outputs])

    @property
    def notes(self) -> list[str]:
        own = [note for net in self.nets.values() for note in net.storage_notes()]
        return self._notes + own + [_TABLE_TWICE] * (HEAD in self.nets and not self._shares_table)

    def main_file(self, stem: str, part: str) -> str:
        return f"{part_stem(stem, part)}.ncnn.param"

    def files(self, stem: str) -> dict[str, tuple[str, str]]:
        """Each part's .param and .bin file. The token table's lookup loads the start of the output layer's weights."""
        owners = {name: HEAD if name == EMBED and self._shares_table else name for name in self.nets}
        return {name: (self.main_file(stem, name), f"{part_stem(stem, owners[name])}.ncnn.bin") for name in self.nets}

    def save(self, folder: Path, stem: str, progress: Progress | None = None) -> list[Path]:
        self._shares_table = False
        own = {name: (folder / param, folder / weights) for name, (param, weights) in self.files(stem).items()}
        for name, net in self.nets.items():
            net.save_net(*own[name], progress)
        if HEAD in own and _starts_with(own[HEAD][1], own[EMBED][1]):
            self._shares_table = True
            own[EMBED][1].unlink()
        files = self.files(stem)
        constants = {
            "FILES": files,
            "OLDEST_NCNN": self.oldest,
            "ENCODING": list(map(tuple, self.encoding)),
            "STEPPING": list(map(tuple, self.stepping)),
            "CACHES": self.caches,
        }
        path = folder / f"{stem}_ncnn.py"
        path.write_text(script(__name__, self.decoding, constants, loading=LOADING), encoding="utf-8")
        names = dict.fromkeys(name for pair in (files["decoder"], *files.values()) for name in pair)
        return [*(folder / name for name in names), path]

    def header(self, stem: str, pictures: Sequence[PictureInput]) -> str:
        from netferry.writers.ncnn.generator.header import header

        return header(stem, self.oldest, self.decoding, self.files(stem), (self.encoding, self.stepping), self.caches)


def _starts_with(whole: Path, start: Path) -> bool:
    with whole.open("rb") as long, start.open("rb") as short:
        return all(block == long.read(len(block)) for block in iter(lambda: short.read(1 << 20), b""))


GENERATOR = NcnnGenerator
