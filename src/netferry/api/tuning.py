"""The step of a conversion that --tune adds, before a target's final lowering."""

from __future__ import annotations

from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from netferry import writers
from netferry.api.options import Options, device_kinds
from netferry.ir import Graph
from netferry.readers.source import Source
from netferry.readers.specs import example_shape
from netferry.runtimes import devices
from netferry.tuning.results import Tuning
from netferry.tuning.search import Search
from netferry.tuning.stopwatch import Stopwatch
from netferry.verify import examples
from netferry.verify.shipping import Shipping


class Tuner:
    """Create this before reading the model, so that a device that cannot be timed is refused at once."""

    def __init__(self, options: Options, source: Source, scratch: Path, stack: ExitStack) -> None:
        self._source, self._scratch = source, scratch
        shipping = Shipping(device_kinds(options.device), options.device_command, options.release)
        tunable = [target for target in options.targets if "ways" in target.options]
        self._stopwatches = {target: stack.enter_context(closing(Stopwatch(target, shipping))) for target in tunable}
        if shipping.command is None and not devices.is_set_up("cpu", shipping.release):
            source.warnings.append(
                f"--tune timed the installed ncnn, whose kernels may differ from those of {shipping.release}. "
                f"`{devices.setup_command('cpu', shipping.release)}` fetches that release."
            )
        self.results: dict[writers.Target, Tuning] = {}

    def lower(self, graph: Graph, target: writers.Target, options: writers.Options) -> writers.Converted:
        """As `writers.lower`, with the ways that were fastest."""
        if target in self._stopwatches:
            with (
                TemporaryDirectory(prefix=".tuning-", dir=self._scratch, ignore_cleanup_errors=True) as folder,
                closing(self._stopwatches[target]) as stopwatch,
            ):
                search = Search(stopwatch, graph, target, options, self._inputs(graph), Path(folder))
                ways, self.results[target] = search.run()
            options = options._replace(ways=ways)
        return writers.lower(graph, target, options)

    def _inputs(self, graph: Graph) -> list[np.ndarray]:
        """The first example, with generated numbers where the user gave only a shape."""
        specs = self._source.examples[0] if self._source.examples else []
        sizes = {symbol: symbol.example or 1 for symbol in graph.symbols()}
        inputs = examples.generate(graph, sizes | examples.sizes_of(graph, list(map(example_shape, specs))), "positive")
        given = {index: spec.array for index, spec in enumerate(specs) if spec.array is not None}
        return [given.get(index, array) for index, array in enumerate(inputs)]
