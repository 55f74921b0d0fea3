"""Writes Arrow files with pyarrow, pandas and datasets.

write.py small DIR          the files that are kept in this folder
write.py corpus DIR ROWS    text and tokens, about 7 kB a row, by save_to_disk
"""

import base64
import datetime as dt
import decimal
import json
import runpy
import sys
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa

# The tests compare this table with the same one in Parquet.
parquet = runpy.run_path(str(Path(__file__).parent / "../../parquet/testdata/write.py"))


def write(new, path, batches, **options):
    with new(str(path), batches[0].schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        for batch in batches:
            writer.write(batch)


def as_text(data):
    return base64.b64encode(data).decode()


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row, separators=(",", ":"), default=as_text) + "\n" for row in rows))


def every_type(folder):
    table = parquet["random_table"](16)
    write(pa.ipc.new_stream, folder / "plain.arrows", table.to_batches(9))
    write(pa.ipc.new_file, folder / "zstd.arrow", table.to_batches(), compression="zstd")


def beyond_parquet(folder):
    long = "more than the twelve bytes of a view"
    columns = {
        "view": pa.array(["a", long], pa.string_view()),
        "lists": pa.array([[1, -2], None], pa.list_view(pa.int16())),
        "bytes": pa.array([[200, 255], []], pa.list_(pa.uint8())),
        "day": pa.array([dt.date(1969, 12, 31), None], pa.date64()),
        "at": pa.array([-1, 0], pa.timestamp("s", "Asia/Tokyo")),
        "took": pa.array([1500, None], pa.duration("ms")),
        "price": pa.array([decimal.Decimal("-0.05"), None], pa.decimal32(3, 2)),
        "level": pa.DictionaryArray.from_arrays(pa.array([1, 0], pa.int8()), pa.array([None, 7], pa.int16())),
        "runs": pa.RunEndEncodedArray.from_arrays([2], [1]),
    }
    write(pa.ipc.new_stream, folder / "views.arrows", [pa.record_batch(columns)], use_legacy_format=True)

    words = [["a"], ["a", "b"], ["c"], ["c", "d"]]  # a dictionary grows, is replaced, and grows
    last = [pa.record_batch({"word": pa.DictionaryArray.from_arrays([len(w) - 1], w)}) for w in words]
    write(pa.ipc.new_stream, folder / "deltas.arrows", last, emit_dictionary_deltas=True)


def from_pandas(folder):
    frame = pd.DataFrame({"text": ["a", None, "c"], "kind": pd.Categorical(["x", "y", "x"]), "tokens": [[1, 2], [], [3]]})
    frame.to_feather(folder / "pandas.feather", chunksize=2)
    write_rows(folder / "pandas.jsonl", pa.ipc.open_file(folder / "pandas.feather").read_all().to_pylist())


def from_datasets(folder):
    features = datasets.Features(
        id=datasets.Value("int64"),
        label=datasets.ClassLabel(names=["no", "yes"]),
        grid=datasets.Array2D((2, 2), "int32"),
        image=datasets.Image(decode=False),
    )

    def rows(ids):
        image = {"bytes": b"png", "path": None}
        made = [{"id": i, "label": i % 2, "grid": [[i, 1], [2, 3]], "image": image} for i in ids]
        return datasets.Dataset.from_list(made, features=features)

    splits = datasets.DatasetDict(train=rows(range(6)).select([5, 0, 3, 1]), holdout=rows([9]))
    splits.save_to_disk(folder / "saved", num_shards={"train": 2, "holdout": 1})
    train = datasets.load_from_disk(folder / "saved")["train"]
    train.filter(lambda row: row["id"] > 0, new_fingerprint="0123456789abcdef")  # leaves a cache-*.arrow behind
    write_rows(folder / "saved.jsonl", train.data.to_pylist())


def corpus(folder, rows):
    numbers = np.random.default_rng(1)
    ends = np.arange(1001, dtype=np.int32)

    def thousand():
        text = numbers.integers(ord("a"), ord("z") + 1, 1000 * 3000, dtype=np.uint8)
        return pa.record_batch(
            {
                "text": pa.StringArray.from_buffers(1000, pa.py_buffer(ends * 3000), pa.py_buffer(text)),
                "tokens": pa.ListArray.from_arrays(ends * 1024, numbers.integers(0, 50_000, 1000 * 1024, dtype=np.int32)),
            }
        )

    table = pa.Table.from_batches([thousand()] * (rows // 1000))
    datasets.Dataset(table, fingerprint="corpus").save_to_disk(folder)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["small", folder]:
            for part in [every_type, beyond_parquet, from_pandas, from_datasets]:
                part(Path(folder))
        case ["corpus", folder, rows]:
            corpus(folder, int(rows))
        case _:
            sys.exit(__doc__)
