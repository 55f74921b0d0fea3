"""The exceptions."""


class Error(RuntimeError):
    """A failure of a run or a loader. Its text is cairn's message."""

    __module__ = "cairn"


class Preempted(SystemExit):
    """A signal has ended the loop, and the last step is saved.

    Unless it is caught, the program exits with 75, which tells a launcher to start it again.
    """

    __module__ = "cairn"

    def __init__(self) -> None:
        super().__init__(75)
