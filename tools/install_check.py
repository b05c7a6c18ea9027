"""Install netferry outside the checkout, from a wheel and from a git URL, and convert and verify a model with each.

`python -m tools.install_check [PYTHON...]`. The git URL gives the last commit, and the wheel the work tree.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MODEL = ROOT / "examples" / "shapes" / "shapes.pt2"
TARGETS = ("ncnn", "onnx")
_WHERE = "import netferry; print(netferry.__file__)"


class Failure(Exception):
    pass


def _run(folder: Path, *command: str | Path) -> str:
    # A PYTHONPATH into the checkout would hide whatever the package lacks.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Failure(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise Failure(problem)


def check(interpreter: str, source: str, folder: Path) -> str:
    """Install `source` into a new environment in `folder`, use it, and describe what was installed."""
    _run(folder, interpreter, "-m", "venv", "env")
    programs = folder / "env" / ("Scripts" if os.name == "nt" else "bin")
    python, netferry = programs / "python", programs / "netferry"
    _run(folder, python, "-m", "pip", "install", "--quiet", "--no-compile", source)
    package = Path(_run(folder, python, "-c", _WHERE)).resolve().parent
    _require(folder.resolve() in package.parents, f"netferry was imported from {package}")
    _require((package / "py.typed").exists(), "py.typed is missing")
    version = _run(folder, netferry, "--version")
    _require(_run(folder, python, "-m", "netferry", "--version") == version, "python -m netferry has another version")

    shutil.copy(MODEL, folder)
    out = folder / "out"
    _run(folder, netferry, "convert", MODEL.name, "--to", ",".join(TARGETS), "--html", "-o", out)
    report = json.loads((out / "shapes.report.json").read_text(encoding="utf-8"))
    statuses = {target: entry["check"]["status"] for target, entry in report["targets"].items()}
    _require(statuses == dict.fromkeys(TARGETS, "passed"), f"the checks gave {statuses}")
    _require("</html>" in (out / "shapes.report.html").read_text(encoding="utf-8"), "the page is incomplete")
    _run(folder, netferry, "verify", MODEL.name, out / "shapes.ncnn.param")
    return f"{version} on {_run(folder, python, '--version')}"


def main() -> int:
    command = argparse.ArgumentParser("python -m tools.install_check", description=__doc__)
    command.add_argument("interpreters", nargs="*", metavar="PYTHON", default=[sys.executable])
    named = command.parse_args().interpreters
    interpreters = [os.path.abspath(shutil.which(name) or command.error(f"{name} was not found")) for name in named]
    failures = 0
    with tempfile.TemporaryDirectory(prefix="install-check-") as scratch:
        _run(Path(scratch), sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT)
        [wheel] = Path(scratch).glob("netferry-*.whl")
        for interpreter in interpreters:
            for kind, source in (("wheel", str(wheel)), ("git URL", f"git+{ROOT.as_uri()}")):
                with tempfile.TemporaryDirectory(dir=scratch) as folder:
                    try:
                        print(f"ok: {check(interpreter, source, Path(folder))}, from a {kind}", flush=True)
                    except Failure as failure:
                        failures += 1
                        print(f"FAILED: {interpreter}, from a {kind}: {failure}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
