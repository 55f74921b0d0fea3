"""cairn makes a PyTorch job safe to kill.

Start the same command again, and the job goes on with the same weights and the same samples in the
same order, as if it had never stopped:

    with cairn.open("runs/lm", max_steps=100_000) as run:
        run.track("model", model)
        run.track("optimizer", optimizer)
        data = cairn.Loader(dataset, batch_size=256, shuffle=42, epochs=None)
        for batch in run.batches(data):
            run.log("loss", train(batch))

`cairn drill -- python train.py` proves that a program resumes exactly.
"""

from ._errors import Error, Preempted
from ._feed import BatchInfo
from ._loader import Loader
from ._run import Run, open
from ._source import Source, concat, documents, mix, read, source, tokens

__all__ = [
    "BatchInfo",
    "Error",
    "Loader",
    "Preempted",
    "Run",
    "Source",
    "concat",
    "documents",
    "mix",
    "open",
    "read",
    "source",
    "tokens",
]
