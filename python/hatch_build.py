"""Builds the cairn command into the wheel. GOOS and GOARCH choose another platform."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The binary is static, so on Linux it runs with any C library.
PLATFORMS = {
    "linux amd64": "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    "linux arm64": "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    "darwin amd64": "macosx_12_0_x86_64",
    "darwin arm64": "macosx_12_0_arm64",
}


class GoBuild(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        go = shutil.which(os.environ.get("GO", "go"))
        if go is None:
            raise RuntimeError("building cairn-torch needs Go 1.26: install that, or install a wheel from `make wheel`")
        target = " ".join(subprocess.check_output([go, "env", "GOOS", "GOARCH"], cwd=self.root, text=True).split())
        if target not in PLATFORMS:
            raise RuntimeError(f"cairn-torch runs on {', '.join(PLATFORMS)}, and not on {target}")
        self._scratch = tempfile.TemporaryDirectory()
        binary = Path(self.root, "python/cairn/bin/cairn") if version == "editable" else Path(self._scratch.name, "cairn")
        command = [go, "build", "-ldflags=-s", "-o", str(binary), "./cmd/cairn"]
        subprocess.run(command, cwd=self.root, env=os.environ | {"CGO_ENABLED": "0"}, check=True)
        if version != "editable":
            build_data["force_include"][str(binary)] = "cairn/bin/cairn"
        build_data.update(pure_python=False, tag=f"py3-none-{PLATFORMS[target]}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
