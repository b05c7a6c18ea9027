"""`python -m tools.pnnx_checks.netron [FILE.pnnx.param ...]` opens files with Netron's own parser.

Without files it writes and opens every op case. It needs node, and `pip install netron`.
"""

import importlib.util
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from netferry.formats import pnnx


def _op_case_files(folder: Path) -> list[Path]:
    from tests.support import op_cases, pnnx_files

    return [pnnx_files.write(build()[0], folder, name)[0] for name, build in op_cases.CASES.items()]


def _expected(file: Path) -> dict[str, object]:
    operators = pnnx.parse(file.read_text(encoding="utf-8"), str(file))
    return {"format": "PNNX", "operators": len(operators), "weights": sum(len(line.weights) for line in operators)}


def main() -> int:
    package = importlib.util.find_spec("netron")
    if package is None or package.origin is None or not shutil.which("node"):
        sys.exit("This check needs node, and `pip install netron`.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # The package has no package.json, without which older versions of node do not take its files as modules.
        shutil.copytree(Path(package.origin).parent, folder / "netron")
        (folder / "netron" / "package.json").write_text('{"type": "module"}')
        files = [Path(argument) for argument in sys.argv[1:]] or _op_case_files(folder)
        command = ["node", Path(__file__).with_suffix(".mjs"), folder / "netron", *files]
        lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
        pairs = [(file, json.loads(line), _expected(file)) for file, line in zip(files, lines, strict=True)]
    misses = [f"{file.name}: Netron saw {seen}, expected {wanted}" for file, seen, wanted in pairs if seen != wanted]
    print(*misses, f"Netron opened {len(files) - len(misses)} of {len(files)} files in full.", sep="\n")
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
