"""Compiling a generated header, and running it beside its script."""

import re
import runpy
import subprocess
from pathlib import Path

import numpy as np

import netferry
from tools.cpp import library

STRICT = "-std=c++11 -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror -fno-exceptions"
ORDERS = ("rgb", "bgr", "rgba", "bgra", "grey")
SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
_MAIN = """#include "model.h"
namespace model = {namespace};
#include "driver.h"
int main(int count, char** arguments) {{
    model::Model network;
    model::Inputs inputs;
    model::Outputs outputs;
    load(network, arguments[1]);
    if (count > 2) {{ {from_pixels} return 0; }}
    {takes}
    stop_on(network.run(inputs, outputs));
    {gives}
}}
"""


class Refusal(Exception):
    """An error that the header returned."""


def members(header, struct):
    return re.findall(r"^    Tensor<\w+> (\w+);", re.search(rf"struct {struct} {{(.*?)\n}};", header, re.S)[1], re.M)


def compile_(folder, *arguments, include=None):
    include = include or library.built() / "include" / "ncnn"
    library.run("c++", *STRICT.split(), "-isystem", include, *arguments, cwd=folder)


class Program:
    """A model converted with --cpp, and compiled with every warning and the sanitizers."""

    def __init__(self, folder, model, **options):
        result = netferry.convert(model, out=folder, cpp=True, **options)
        self.folder, self.report = folder, result.report
        self.script = runpy.run_path(next(x for x in result.files if x.suffix == ".py"))["run"]
        self.header = next(x for x in result.files if x.suffix == ".h").read_text("ascii")
        inputs, has_pixels = members(self.header, "Inputs"), "pictures" in result.report
        main = _MAIN.format(
            namespace=re.search(r"^namespace (\w+)", self.header, re.M)[1],
            from_pixels="take_pixels(inputs.{0}, atoi(arguments[2])); give(inputs.{0});".format(*inputs) * has_pixels,
            takes=" ".join(f"take(inputs.{name});" for name in inputs),
            gives=" ".join(f"give(outputs.{name});" for name in members(self.header, "Outputs")),
        )
        (folder / "model.h").write_text(self.header)
        (folder / "main.cpp").write_text("#define WITH_PIXELS\n" * has_pixels + main)
        driver, ncnn = Path(__file__).parents[1] / "cpp", library.built() / "lib" / "libncnn.a"
        compile_(folder, *SANITIZERS.split(), "-I", driver, "main.cpp", ncnn, "-pthread", "-o", "main")

    def run(self, *inputs, load="files"):
        return self._call([load], inputs)

    def from_pixels(self, pictures, order):
        return self._call(["never", str(ORDERS.index(order))], [np.pad(pictures, [(0, 0), (0, 0), (0, 1), (0, 0)])])[0]

    def _call(self, arguments, arrays):
        sent = np.concatenate([[x.ndim, *x.shape, x.size, *x.flat] for x in map(np.asarray, arrays)], dtype=np.float64)
        command = [self.folder / "main", *arguments]
        done = subprocess.run(command, input=sent.tobytes(), cwd=self.folder, capture_output=True, timeout=120)
        if done.returncode == 3:
            raise Refusal(done.stderr.decode())
        assert done.returncode == 0, done.stderr.decode()
        rest, outputs = np.frombuffer(done.stdout), []
        while rest.size:
            shape, rest = np.split(rest[1:], [int(rest[0])])
            values, rest = np.split(rest, [int(shape.prod())])
            outputs.append(values.reshape(shape.astype(int)))
        return outputs
