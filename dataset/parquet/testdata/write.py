"""Writes Parquet files with pyarrow, and beside them their rows as JSON Lines.

    write.py variants DIR ROWS   one table in many ways, and rows.jsonl
    write.py small DIR           the files that are kept in this folder
    write.py pandas DIR          inferred/: shards whose types pandas infers, and the rows that pyarrow reads
    write.py corpus FILE ROWS    text and tokens, about 5 kB a row, with the defaults
"""

import base64
import datetime as dt
import decimal
import json
import math
import random
import sys
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

T = pa.types
rand = random.Random(1)
WORDS = ["stone", "cairn", "é", "石", '"', "\\", "\n", "\x01", "<b>", ""]


def value(t, nullable=True):
    """Returns a random value of an Arrow type."""
    if T.is_null(t) or nullable and rand.random() < 0.15:
        return None
    if T.is_dictionary(t):
        return value(t.value_type, False)
    if T.is_boolean(t):
        return rand.random() < 0.5
    if T.is_integer(t):
        limits = np.iinfo(str(t))
        return rand.choice([limits.min, limits.max, rand.randint(0, 100), rand.randint(limits.min, limits.max)])
    if T.is_floating(t):
        return rand.choice([math.nan, math.inf, -math.inf, 0.0, 2**-20, rand.randint(-2000, 2000) / 64])
    if T.is_string(t) or T.is_large_string(t):
        return " ".join(rand.choices(WORDS, k=rand.randint(0, 9)))
    if T.is_binary(t):
        return rand.randbytes(rand.randint(0, 9))
    if T.is_fixed_size_binary(t):
        return rand.randbytes(t.byte_width)
    if T.is_decimal(t):
        bound = 10 ** rand.randint(1, t.precision) - 1
        return decimal.Decimal(f"{rand.randint(-bound, bound)}e-{t.scale}")
    if T.is_temporal(t):
        at = dt.datetime(1970, 1, 1) + dt.timedelta(milliseconds=rand.randint(-(2**41), 2**41))  # noqa: DTZ001 - the column gives the zone
        return at.date() if T.is_date(t) else at.time() if T.is_time(t) else at
    if T.is_struct(t):
        return {f.name: value(f.type, f.nullable) for f in t}
    if T.is_map(t):
        return list({value(t.key_type, False): value(t.item_type) for _ in range(rand.randint(0, 3))}.items())
    if T.is_fixed_size_list(t):
        return [value(t.value_type) for _ in range(t.list_size)]
    if T.is_list(t) or T.is_large_list(t):
        return [value(t.value_type, t.value_field.nullable) for _ in range(rand.choice([0, 1, 2, 5]))]
    return rand.randbytes(16)


def plain(v, t):
    """Returns a value as json.RawMessage is to have it."""
    if v is None:
        return None
    if T.is_struct(t):
        return {f.name: plain(v[f.name], f.type) for f in t}
    if T.is_map(t):
        if T.is_string(t.key_type):
            return {k: plain(x, t.item_type) for k, x in v}
        return [{"key": plain(k, t.key_type), "value": plain(x, t.item_type)} for k, x in v]
    if isinstance(v, list):
        return [plain(x, t.value_type) for x in v]
    if isinstance(v, float) and not math.isfinite(v):
        return "NaN" if math.isnan(v) else "+Inf" if v > 0 else "-Inf"
    if isinstance(v, bytes):
        return base64.b64encode(v).decode()
    if isinstance(v, decimal.Decimal):
        return format(v, "f")
    if isinstance(v, (dt.datetime, dt.time)):
        text = v.replace(tzinfo=None).isoformat(timespec="microseconds").rstrip("0").rstrip(".")
        return text + "Z" if v.tzinfo else text
    return str(v) if isinstance(v, (dt.date, uuid.UUID)) else v


def required(name, t):
    return pa.field(name, t, nullable=False)


SCHEMA = pa.schema([
    required("id", pa.int64()),
    ("flag", pa.bool_()),
    ("i8", pa.int8()), ("i32", pa.int32()), ("u32", pa.uint32()), ("u64", pa.uint64()),
    ("f16", pa.float16()), ("f32", pa.float32()), ("f64", pa.float64()),
    ("text", pa.string()), ("long_text", pa.large_string()), ("label", pa.dictionary(pa.int32(), pa.string())),
    ("blob", pa.binary()), ("fixed", pa.binary(3)), ("uuid", pa.uuid()),
    ("price", pa.decimal128(9, 2)), ("vast", pa.decimal256(60, 30)),
    ("day", pa.date32()), ("clock", pa.time32("ms")), ("fine_clock", pa.time64("us")),
    ("at", pa.timestamp("ms", "UTC")), ("local", pa.timestamp("us")),
    ("nothing", pa.null()),
    required("tokens", pa.list_(required("item", pa.int32()))),
    ("large", pa.large_list(pa.int64())),
    required("vector", pa.list_(pa.float32(), 3)),
    ("nested", pa.list_(pa.list_(pa.string()))),
    ("chat", pa.list_(pa.struct([required("role", pa.string()), ("content", pa.string()), ("calls", pa.list_(pa.int16()))]))),
    ("meta", pa.struct([("source", pa.string()), ("inner", pa.struct([("n", pa.int32())]))])),
    ("tags", pa.map_(pa.string(), pa.list_(pa.int32()))),
    ("by_number", pa.map_(pa.int32(), pa.string())),
])

ENCODINGS = {
    "id": "DELTA_BINARY_PACKED", "i32": "DELTA_BINARY_PACKED", "u64": "DELTA_BINARY_PACKED",
    "tokens.list.element": "DELTA_BINARY_PACKED", "flag": "RLE",
    "f32": "BYTE_STREAM_SPLIT", "f64": "BYTE_STREAM_SPLIT", "u32": "BYTE_STREAM_SPLIT", "uuid": "BYTE_STREAM_SPLIT",
    "text": "DELTA_BYTE_ARRAY", "fixed": "DELTA_BYTE_ARRAY", "blob": "DELTA_LENGTH_BYTE_ARRAY",
}
TINY_PAGES = {"data_page_size": 64, "write_batch_size": 7}
VARIANTS = {
    "defaults": {},
    **{codec: {"compression": codec} for codec in ["zstd", "gzip", "brotli", "lz4", "none"]},
    "groups": {"row_group_size": 1000, "write_page_checksum": True},
    "tiny_pages": dict(TINY_PAGES, write_page_index=False, dictionary_pagesize_limit=64),
    "indexed": dict(TINY_PAGES, write_page_index=True),
    "item": {"use_compliant_nested_type": False, "store_decimal_as_integer": True},
    "v2": {"data_page_version": "2.0", "use_dictionary": False, "column_encoding": ENCODINGS, "compression": "zstd"},
    "v2_tiny_pages": dict(TINY_PAGES, data_page_version="2.0", write_page_index=False),
}


def random_table(rows):
    return pa.table([[value(f.type, f.nullable) for _ in range(rows)] for f in SCHEMA], schema=SCHEMA)


def variants(folder, rows, names):
    table = random_table(rows)
    for name in names:
        pq.write_table(table, f"{folder}/{name}.parquet", **{"store_schema": rows > 100, **VARIANTS[name]})
    with open(f"{folder}/rows.jsonl", "w") as out:
        for row in table.to_pylist():
            print(json.dumps(plain(row, pa.struct(SCHEMA)), separators=(",", ":")), file=out)


def inferred(folder):
    import pandas as pd

    shards = [
        {"n": [None, None], "score": [1, 2], "note": [math.nan] * 2, "tags": [[], []], "meta": [None, None], "chat": [[], None]},
        {"n": [1, 2], "score": [0.5, None], "note": ["a", None], "tags": [["x"], []], "meta": [{"k": 1}, None], "chat": [[{"role": "user"}], []]},
        {"n": [3, None], "score": [None, None], "note": [None, None], "tags": [None, [None]], "meta": [{"k": None}, {"k": 2.0}], "chat": [None, None]},
    ]
    paths = [f"{folder}/{i}.parquet" for i in range(len(shards))]
    for path, shard in zip(paths, shards, strict=True):
        pd.DataFrame(shard).to_parquet(path, index=False)
    with open(f"{folder}/rows.jsonl", "w") as out:
        for path in paths:
            for row in pq.read_table(path).to_pylist():
                print(json.dumps(row, separators=(",", ":")), file=out)


def corpus(path, rows):
    numbers = np.random.default_rng(1)
    text = numbers.integers(ord("a"), ord("z") + 1, rows * 3000, dtype=np.uint8)
    tokens = numbers.integers(0, 50_000, rows * 1024, dtype=np.int32)
    ends = np.arange(rows + 1, dtype=np.int32)
    pq.write_table(pa.table({
        "text": pa.StringArray.from_buffers(rows, pa.py_buffer(ends * 3000), pa.py_buffer(text)),
        "tokens": pa.ListArray.from_arrays(ends * 1024, tokens),
    }), path)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["variants", folder, rows]:
            variants(folder, int(rows), VARIANTS)
        case ["small", folder]:
            variants(folder, 16, ["tiny_pages", "item", "v2"])
        case ["pandas", folder]:
            inferred(folder)
        case ["corpus", path, rows]:
            corpus(path, int(rows))
        case _:
            sys.exit(__doc__)
