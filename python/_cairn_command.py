"""The cairn command. It is outside the package, whose import takes as long as PyTorch's."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "cairn" / "bin" / "cairn", ["cairn", *sys.argv[1:]])
