"""Writes the files beside it with numpy and pandas. Run it in its folder."""

import json

import numpy as np
import pandas as pd

tokens = np.arange(32).reshape(4, 8)
np.save("tokens.npy", tokens.astype(np.uint16))
np.save("tokens_fortran.npy", pd.DataFrame({i: tokens[:, i] for i in range(8)}).values)
np.save("tokens_big_endian.npy", tokens.astype(">i4"))
np.save("tokens_half.npy", tokens.astype(np.float16))
np.save("tokens_cube.npy", tokens.astype(np.uint8).reshape(4, 2, 4))
np.save("floats.npy", np.array([[0.1, np.nan], [-2.5, np.inf]], dtype=np.float32))
np.save("mask.npy", np.array([True, False]))

frame = pd.DataFrame({"text": ['say "hi",\nthen\tgo', np.nan, "é😀"], "score": [0.5, 2, np.nan]})
frame.to_csv("frame.csv", index=False)
frame.to_csv("frame_utf16.tsv", index=False, sep="\t", encoding="utf-16")
frame.to_json("frame_records.json", orient="records")
frame.to_json("frame_indented.json.gz", orient="records", indent=2, compression={"method": "gzip", "mtime": 0})
frame.to_json("frame_table.json", orient="table", index=False)
with open("frame_dumps.jsonl", "w") as f:
    f.writelines(json.dumps(row) + "\n" for row in frame.to_dict("records"))
