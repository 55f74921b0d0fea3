"""The protocol between a benchmark and a peer."""

import json
import sys
from collections.abc import Callable


def serve(*trials: Callable[..., dict[str, float]]) -> None:
    """Read a trial's name and arguments from each line, and answer with its figures."""
    by_name = {trial.__name__: trial for trial in trials}
    answers, sys.stdout = sys.stdout, sys.stderr  # The libraries print too.
    for line in sys.stdin:
        name, *args = json.loads(line)
        print(json.dumps(by_name[name](*args)), file=answers, flush=True)
