"""The other readers of data, each on its own format. A setting is tried beside the others, and the best counts."""

import gzip
import io
import os
import tarfile
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_DATASETS_DISABLE_PROGRESS_BARS="1")
os.environ["S3_ENDPOINT_URL"] = os.environ.get("AWS_ENDPOINT_URL", "")

import datasets
import grain
import litdata
import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import streaming
import webdataset
import zstandard
from absl import flags
from array_record.python.array_record_module import ArrayRecordWriter
from litdata.streaming import Cache, downloader
from serve import serve
from torch.utils.data import DataLoader

BATCH = 32
rng = np.random.default_rng(1)


def texts(n, size):
    """Words with Zipf's frequencies, which compress as prose does."""
    words = np.array(["".join(map(chr, rng.integers(97, 123, rng.integers(2, 10)))) for _ in range(50_000)], object)
    for _ in range(n):
        yield " ".join(words[rng.zipf(1.15, size // 6) % len(words)])[:size]


def table(rows):
    tokens = pa.array(rng.integers(0, 50_257, rows * 1024, np.int32))
    lists = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * 1024, tokens)
    return pa.table({"text": list(texts(rows, 3000)), "tokens": lists})


def write_lines(out, opener, suffix):
    for shard in range(8):
        with opener(out / f"{shard}.jsonl.{suffix}", "wb") as f:
            lines = ({"id": i, "source": "synthetic", "text": text} for i, text in enumerate(texts(50_000, 450)))
            f.write(b"".join(orjson.dumps(line) + b"\n" for line in lines))


def write_tars(out):
    for shard in range(8):
        with tarfile.open(out / f"{shard}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            for i in range(4000):
                for field, size in (("cls", 3), ("jpg", 10_000)):
                    member = tarfile.TarInfo(f"{i:06}.{field}")
                    member.size = size
                    tar.addfile(member, io.BytesIO(rng.bytes(size)))


def prepare(kind, out, tokens):
    """Write the data of a kind into a folder. Some kinds hold the rows of a file of tokens."""
    out = Path(out)
    rows = np.fromfile(tokens, np.uint16).reshape(-1, 1024) if tokens else []
    match kind:
        case "parquet":
            pq.write_table(table(60_000), out / "rows.parquet", row_group_size=1000)
        case "arrow":
            datasets.Dataset(table(40_000)).save_to_disk(out)
        case "gzip":
            write_lines(out, partial(gzip.open, compresslevel=6), "gz")
        case "zstd":
            write_lines(out, zstandard.open, "zst")
        case "webdataset":
            write_tars(out)
        case "grain":
            writer = ArrayRecordWriter(str(out / "rows"), "group_size:1,uncompressed")
            for row in rows:
                writer.write(row.tobytes())
            writer.close()
        case "streaming":
            with streaming.MDSWriter(out=str(out), columns={"tokens": "ndarray:uint16:1024"}) as writer:
                for row in rows:
                    writer.write({"tokens": row})
        case "litdata":
            cache = Cache(str(out), chunk_bytes="64MB", item_loader=litdata.TokensLoader())
            for i, part in enumerate(rows.reshape(-1, 64 * 1024)):
                cache[i] = part
            cache.done()
            cache.merge()
    return {}


def as_is(batch):
    return batch


def epochs(batches):
    while True:
        yield from map(len, batches())


def torch_epochs(data, workers, loader=DataLoader):
    batches = loader(data, batch_size=BATCH, num_workers=workers, persistent_workers=workers > 0, collate_fn=as_is)
    return epochs(lambda: batches)


def read_pyarrow(where, batch, _):
    return epochs(lambda: pq.ParquetFile(f"{where}/rows.parquet").iter_batches(batch))


def read_arrow(where, workers, _):
    return torch_epochs(datasets.load_from_disk(where).with_format("numpy"), workers)


def read_lines(where, workers, scratch):
    data = datasets.load_dataset("json", data_files=f"{where}/*", split="train", streaming=True, cache_dir=scratch)
    if workers == 0:
        return epochs(lambda: (batch["text"] for batch in data.iter(BATCH)))
    return torch_epochs(data, workers)


def read_webdataset(where, workers, _):
    return torch_epochs(webdataset.WebDataset(f"{where}/{{0..7}}.tar", shardshuffle=False), workers)


def read_grain(where, threads, _):
    flags.FLAGS.mark_as_parsed()
    rows = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(f"{where}/rows")).shuffle(1).repeat()
    batches = rows.batch(BATCH, batch_fn=lambda rows: np.frombuffer(b"".join(rows), np.uint16).reshape(len(rows), -1))
    return map(len, batches.to_iter_dataset(grain.ReadOptions(threads, 16 * threads)))


def read_streaming(where, workers, scratch):
    place = {"remote": where, "local": scratch} if "://" in where else {"local": where}
    streaming.base.util.clean_stale_shared_memory()
    return torch_epochs(streaming.StreamingDataset(**place, batch_size=BATCH, shuffle=True), workers)


def read_litdata(where, workers, scratch):
    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # The benchmark's store has no certificate.
    cache = scratch if "://" in where else None
    data = litdata.StreamingDataset(where, cache, litdata.TokensLoader(1024), shuffle=True)
    return torch_epochs(data, workers, litdata.StreamingDataLoader)


def measure(reader, where, setting, seconds):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        start, samples = time.perf_counter(), 0
        batches = globals()["read_" + reader](where, setting, scratch)
        if "://" not in where:
            next(batches)
            start = time.perf_counter()
        for size in batches:
            samples += size
            if (spent := time.perf_counter() - start) >= seconds:
                return {"rate": samples / spent}


def rate(reader, where, setting, seconds):
    """Samples a second in a new process: from the first batch on, or for remote data from the start."""
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(measure, reader, where, int(setting), float(seconds)).result()


if __name__ == "__main__":
    serve(prepare, rate)
