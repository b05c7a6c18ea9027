import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from filelock import FileLock

from tests.paddle_reader.catalog import cases_for

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def saved_cases(tmp_path_factory):
    """A folder with pir/CASE/ and legacy/CASE/. Paddle runs once in a child process, for all of xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "paddle_cases"
    with FileLock(f"{root}.lock"):
        if not root.exists():
            root.mkdir()
            command = [sys.executable, "-m", "tests.paddle_reader.export", str(root / "pir.tar")]
            # About one time in six, Paddle 3.3 reads a freed value while it traces `python_loop`.
            for _ in range(6):
                done = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True, errors="replace")
                if done.returncode >= 0:
                    break
            (root / "log").write_text(done.stderr)
            for name, path in (("pir", root / "pir.tar"), ("legacy", HERE / "legacy.tar.xz")):
                with tarfile.open(path) as archive:
                    archive.extractall(root / name, filter="data")
    assert {path.name for path in (root / "pir").iterdir()} == set(cases_for("pir")), (root / "log").read_text()
    return root
