"""PyTorch's side of the test of a real model. The first argument names a function, and the others are its own."""

import json
import sys

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt"]


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def fetch(out):
    """Download the model, save it again as shards of bfloat16, and list its tensors."""
    snapshot_download("distilbert/distilgpt2", allow_patterns=FILES, local_dir=f"{out}/float32")
    model = load(f"{out}/float32")
    with open(f"{out}/shapes.json", "w") as f:
        json.dump({name: list(t.shape) for name, t in model.state_dict().items()}, f)
    model.to(torch.bfloat16).save_pretrained(f"{out}/bfloat16", max_shard_size="60MB")


def same_logits(original, exported):
    tokens = AutoTokenizer.from_pretrained(exported)("To be, or not to be, that is the", return_tensors="pt")
    with torch.no_grad():
        want, got = load(original)(**tokens).logits, load(exported)(**tokens).logits
    assert want.std() > 1 and torch.equal(want, got), (want - got).abs().max()


def same_mean(dtype, exported, *parts):
    parts = [load_file(f"{part}/model.safetensors") for part in parts]
    got = load_file(f"{exported}/model.safetensors")
    assert got.keys() == parts[0].keys()
    for name, tensor in got.items():
        mean = sum(part[name].double() for part in parts) / len(parts)
        # PyTorch goes from float64 to 16 bits by way of float32, so only numpy rounds a mean once.
        want = torch.from_numpy(mean.numpy().astype(dtype)) if dtype != "bfloat16" else mean.to(torch.bfloat16)
        assert tensor.dtype == want.dtype and torch.equal(tensor, want), name


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    print("equal")
