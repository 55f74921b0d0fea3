"""Descriptions of data: cairn's readers, and the stages that order, mix and pack their samples."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias, TypedDict, Unpack

from ._samples import Dataset
from ._values import Json

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Sequence[Path]


def checked_seed(seed: int) -> int:
    if not 0 <= seed < 2**64:
        raise ValueError(f"a seed must be from 0 to 2**64 - 1, not {seed}")
    return int(seed)


@dataclass(frozen=True)
class Source:
    """A sequence of samples, for a Loader. It reads nothing, and each method returns a new one."""

    _stage: str
    # What a sample is: tokens, documents, rows, records, or one of a dataset or an iterable.
    _kind: str
    _fields: Mapping[str, Json] = field(default_factory=dict)
    _inputs: tuple[Source, ...] = ()
    _dataset: Dataset = None

    def _then(self, stage: str, **fields: Json) -> Source:
        return Source(stage, self._kind, fields, (self,))

    def _describe(self, datasets: list[Dataset]) -> Json:
        """Appends the program's own data sets to a list, and refers to them by their places in it."""
        described = {"stage": self._stage, **self._fields, "inputs": [each._describe(datasets) for each in self._inputs]}
        if self._dataset is not None:
            if not any(known is self._dataset for known in datasets):
                datasets.append(self._dataset)
            described["object"] = [known is self._dataset for known in datasets].index(True)
        return described

    def shuffle(self, seed: int) -> Source:
        """Shuffles all samples, anew in each epoch. Compressed files need the next two methods instead."""
        return self._then("shuffle", seed=checked_seed(seed))

    def shuffle_shards(self, seed: int) -> Source:
        """Shuffles the order of the files of a stream."""
        return self._then("shuffle_shards", seed=checked_seed(seed))

    def shuffle_window(self, size: int, seed: int) -> Source:
        """Shuffles within windows of that many samples."""
        return self._then("shuffle_window", count=size, seed=checked_seed(seed))

    def shuffle_blocks(self, seed: int, *, size: int = 0, window: int = 1) -> Source:
        """Reads blocks of size samples, or else the files' own blocks, in a random order, and shuffles window of them together."""
        return self._then("shuffle_blocks", seed=checked_seed(seed), count=size, window=window)

    def repeat(self, epochs: int | None = None) -> Source:
        """Repeats the samples, by default for ever."""
        if epochs is not None and epochs < 1:
            raise ValueError(f"epochs must be at least 1, or None to repeat for ever, not {epochs}")
        return self._then("repeat_forever") if epochs is None else self._then("repeat", count=epochs)

    def take(self, count: int) -> Source:
        """Keeps the first samples."""
        return self._then("take", count=count)

    def split(self, fraction: float, seed: int) -> tuple[Source, Source]:
        """Holds out a fraction of the samples. Returns the rest, and those."""
        train, validation = (self._then("split", fraction=fraction, seed=checked_seed(seed), validation=side) for side in (False, True))
        return train, validation

    def column(self, name: str) -> Source:
        """Makes a document of the list of tokens that each record has under that name."""
        self._require("column", "records")
        return replace(self._then("column", column=name), _kind="documents")

    def pack(self, length: int, *, whole: bool = False) -> Source:
        """Packs documents end to end into rows. With whole, none is cut.

        A batch of rows is a dict of input_ids, position_ids and labels, as transformers takes it.
        """
        self._require("pack", "documents", "tokens")
        return replace(self._then("pack", count=length, whole=whole), _kind="rows")

    def _require(self, stage: str, *kinds: str) -> None:
        if self._kind not in kinds:
            raise TypeError(f"{stage} needs {kinds[0]}, but the source is of the kind {self._kind!r}")


class FileOptions(TypedDict, total=False):
    split: str
    stream: bool
    max_record: int


class TokenOptions(FileOptions, total=False):
    token_type: Literal["bytes", "uint16", "uint32"]


class ReadOptions(FileOptions, total=False):
    format: Literal["jsonl", "lines", "csv", "parquet", "arrow", "numpy", "webdataset", "tfrecord", "mds", "files"]
    columns: Sequence[str]
    field: str
    encoding: Literal["utf-8", "utf-16le", "utf-16be", "windows-1252"]
    keep_blank: bool
    delimiter: str
    quotes: Literal["enclose", "text"]
    header: Sequence[str]
    header_line: int
    metadata: Literal["skip", "keep"]
    extensions: Sequence[str]


def _reader(kind: str, paths: Paths, options: Mapping[str, object], allowed: type, **fields: Json) -> Source:
    if unknown := sorted(options.keys() - allowed.__annotations__.keys()):
        raise TypeError(f"there is no option {unknown[0]!r}: choose among {sorted(allowed.__annotations__)}")
    patterns = [os.fspath(paths)] if isinstance(paths, str | os.PathLike) else [os.fspath(path) for path in paths]
    if not patterns:
        raise ValueError("the list of paths is empty")
    return Source(kind, kind, {"patterns": patterns, **options, **fields})


def tokens(paths: Paths, *, seq_len: int = 0, no_target: bool = False, **options: Unpack[TokenOptions]) -> Source:
    """Reads token files in samples of seq_len + 1 tokens: the inputs, and one more for the last target.

    A batch is a matrix of int64. A path is a file, a folder, a glob or a URL.
    """
    return _reader("tokens", paths, options, TokenOptions, seq_len=seq_len, no_target=no_target)


def documents(paths: Paths, *, end_token: int | None = None, start_token: int | None = None, **options: Unpack[TokenOptions]) -> Source:
    """Reads token files by document. Megatron's files need neither token. A batch is a list of int64 vectors."""
    return _reader("documents", paths, options, TokenOptions, end_token=end_token, start_token=start_token)


def read(paths: Paths, **options: Unpack[ReadOptions]) -> Source:
    """Reads files of any other format. The options are the flags of `cairn data cat`.

    A sample is what that command shows, but with bytes for binary data and tensors for arrays.
    """
    if len(options.get("delimiter", ",")) != 1:
        raise ValueError(f"the delimiter must be one character, not {options['delimiter']!r}")
    return _reader("records", paths, options, ReadOptions)


def source(dataset: Dataset) -> Source:
    """Makes a source of a map-style data set, so that it can be mixed or split."""
    return Source("dataset", "dataset", {"count": len(dataset)}, _dataset=dataset)


def _joined(stage: str, inputs: Sequence[Source], **fields: Json) -> Source:
    if not all(isinstance(each, Source) for each in inputs):
        raise TypeError(f"{stage} takes sources: make one of a data set with cairn.source")
    kinds = {each._kind for each in inputs}
    if kinds == {"tokens", "documents"}:
        kinds = {"documents"}
    if len(kinds) != 1:
        raise TypeError(f"{stage} needs sources of one kind, not {sorted(kinds)}")
    return Source(stage, kinds.pop(), fields, tuple(inputs))


def concat(*sources: Source) -> Source:
    """Gives the samples of one source after those of another."""
    return _joined("concat", sources)


def mix(parts: Mapping[str, tuple[Source, float | Mapping[int, float]]], *, seed: int = 0, by_tokens: bool = False) -> Source:
    """Mixes named sources by weight. The mix ends when a part does, so repeat the parts.

    A weight may be a schedule, as {0: 1, 9_000_000: 5} is: the weights from those counts of samples on.
    With by_tokens, weights and counts are of the tokens in documents.
    """
    described = []
    for name, (_, weight) in parts.items():
        schedule = dict(weight) if isinstance(weight, Mapping) else {0: weight}
        first = schedule.pop(0, 0)
        described.append({"name": name, "weight": first, "schedule": [{"at": at, "weight": w} for at, w in sorted(schedule.items())]})
    mixed = _joined("mix_tokens" if by_tokens else "mix", [part for part, _ in parts.values()], seed=checked_seed(seed), parts=described)
    if by_tokens:
        mixed._require("by_tokens", "documents", "tokens")
    return mixed
