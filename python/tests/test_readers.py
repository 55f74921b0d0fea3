"""cairn's own readers, as tensors."""

import base64
import gzip
import io
import json
import math
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT, command
from test_datasets import consume

import cairn


def tokens_file(name, tokens):
    np.array(tokens, np.uint16).tofile(name)
    return name


def test_tokens_are_a_matrix_that_is_the_programs_to_keep():
    data = cairn.Loader(cairn.tokens(tokens_file("a.bin", range(60_000, 60_401)), seq_len=4), 8, shuffle=1)
    batches = consume(data, steps=5) + consume(data)
    assert (batches[0].dtype, batches[0].shape) == (torch.int64, (8, 5))
    assert sorted(torch.cat(batches).tolist()) == [list(range(i, i + 5)) for i in range(60_000, 60_400, 4)]
    assert torch.equal(torch.cat(batches), torch.cat(list(data)))


def test_changed_files_are_refused():
    consume(cairn.Loader(cairn.tokens(tokens_file("a.bin", range(99)), seq_len=4)), steps=2)
    with pytest.raises(cairn.Error, match="cairn accept"):
        consume(cairn.Loader(cairn.tokens(tokens_file("a.bin", range(1, 100)), seq_len=4)))


def test_packed_rows_keep_their_documents_apart():
    documents = cairn.documents(tokens_file("a.bin", [5, 6, 0, 7, 8, 9, 0, 4, 0]), end_token=0)
    assert [d.tolist() for d in next(iter(cairn.Loader(documents, 3)))] == [[5, 6, 0], [7, 8, 9, 0], [4, 0]]
    for options in ({}, {"transform": dict, "num_workers": 1}):
        (batch,) = cairn.Loader(documents.pack(6), 2, lanes=1, **options)
        assert {key: t.tolist() for key, t in batch.items()} == {
            "input_ids": [[5, 6, 0, 7, 8, 9], [0, 4, 0, 0, 0, 0]],
            "position_ids": [[0, 1, 2, 0, 1, 2], [0, 0, 1, 0, 1, 2]],
            "labels": [[-100, 6, 0, -100, 8, 9], [-100, -100, 0, -100, -100, -100]],
        }


def test_a_packed_mix_of_two_formats_resumes_exactly():
    Path("b.jsonl.gz").write_bytes(gzip.compress("".join(json.dumps({"ids": [2] * (n + 1)}) + "\n" for n in range(30)).encode()))
    ones = cairn.documents(tokens_file("a.bin", [1, 1, 1, 0] * 50), end_token=0).shuffle(1).repeat()
    twos = cairn.read("b.jsonl.gz").column("ids").shuffle_shards(1).shuffle_window(8, 1).repeat()
    data = cairn.Loader(cairn.mix({"ones": (ones, 3), "twos": (twos, 1)}, by_tokens=True).pack(64), 8)
    want = torch.cat([b["input_ids"] for b in consume(data, steps=20, directory="unbroken")])
    assert torch.equal(want, torch.cat([b["input_ids"] for b in consume(data, steps=7) + consume(data, steps=20)]))
    assert want.eq(2).double().mean() == pytest.approx(0.25, abs=0.02)


def test_a_weight_follows_its_schedule():
    ones, twos = (cairn.tokens(tokens_file(f"{n}.bin", [n] * 9), seq_len=1).repeat() for n in (1, 2))
    mixed = cairn.mix({"ones": (ones, {0: 1, 4: 0}), "twos": (twos, {4: 1})})
    assert next(iter(cairn.Loader(mixed, 6)))[:, 0].tolist() == [1, 1, 1, 1, 2, 2]


def test_records_are_collated_by_key():
    Path("a.json").write_text('[{"text": "é", "ids": [1, 2], "x": NaN, "odd": [1]}, {"text": "b", "ids": [3, 4], "x": 2, "odd": []}]')
    (batch,) = cairn.Loader(cairn.read("a.json"), 2)
    assert repr(batch) == repr(
        {"text": ["é", "b"], "ids": torch.tensor([[1, 2], [3, 4]]), "x": torch.tensor([math.nan, 2], dtype=torch.float64), "odd": [[1], []]}
    )


def test_records_pass_through_workers_and_bad_ones_can_be_left_out():
    Path("a.jsonl").write_text('{"n": 1}\n{"n": oops}\n{"n": 3}\n{"n": 4}\n')
    options = {"transform": lambda record: record["n"] * 10, "num_workers": 2}
    with pytest.raises(cairn.Error, match=r"a\.jsonl.*line 2"):
        list(cairn.Loader(cairn.read("a.jsonl"), 2, **options))
    assert [b.tolist() for b in cairn.Loader(cairn.read("a.jsonl"), 2, max_bad=1, **options)] == [[10], [30, 40]]


def test_arrays_and_bytes_keep_their_types():
    np.save("a.npy", array := np.random.default_rng(0).random((3, 2, 2)))
    assert torch.equal(next(iter(cairn.Loader(cairn.read("a.npy"), 3))), torch.from_numpy(array))
    with tarfile.open("a.tar", "w") as tar:
        for name, data in {"k.cls": b"7", "k.jpg": b"\xff\x00"}.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(member, io.BytesIO(data))
    assert list(cairn.Loader(cairn.read("a.tar"), collate_fn=list)) == [[{"__key__": "k", "cls": b"7", "jpg": b"\xff\x00"}]]


def same(python, shown):
    """Compares a value with what cairn data cat shows for it."""
    match python:
        case dict():
            return python.keys() == shown.keys() and all(same(python[key], shown[key]) for key in python)
        case list():
            return len(python) == len(shown) and all(map(same, python, shown))
        case bytes():
            return base64.b64decode(shown) == python
        case float():
            return python == pytest.approx(float(shown), nan_ok=True, rel=1e-6)
    return python == shown and type(python) is type(shown)


@pytest.mark.parametrize("path", ["dataset/parquet/testdata/v2.parquet", "dataset/arrow/testdata/pandas.feather"])
def test_columns_are_what_the_command_shows(path):
    shown = [json.loads(line) for line in command("data", "cat", ROOT / path).splitlines()]
    assert same([row for (row,) in cairn.Loader(cairn.read(ROOT / path), collate_fn=list)], shown)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: cairn.read("missing.csv"), "missing.csv"),
        (lambda: cairn.read(tokens_file("a.bin", [1])), "cairn.tokens"),
        (lambda: cairn.read("a.jsonl").column("idz"), r'no column "idz", only \["ids" "text"\]'),
        (lambda: cairn.read("a.jsonl").column("ids"), "no list of integers"),
        (lambda: cairn.read("a.jsonl").column("text"), "no list of integers"),
    ],
)
def test_bad_data_is_named(source, message):
    Path("a.jsonl").write_text('{"ids": [1, null], "text": "a"}\n{"ids": [], "text": "a"}\n')
    with pytest.raises(cairn.Error, match=message):
        list(cairn.Loader(source()))
