"""Usage: score.py MODEL TEXT. Prints an export's loss on the first paragraphs of a text."""

import base64
import json
import sys
from pathlib import Path

import numpy as np
import tiktoken
from safetensors.numpy import load_file

PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"

folder, text = map(Path, sys.argv[1:])
config = json.loads((folder / "config.json").read_text())
weights = load_file(folder / "model.safetensors")
lines = (line.split() for line in (folder / "vocabulary.tiktoken").read_text().splitlines())
ranks = {base64.b64decode(piece): int(rank) for piece, rank in lines}
bpe = tiktoken.Encoding("gpt", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens={})


def dense(scope, x):
    return x @ weights[f"{scope}/dense/weights"] + weights[f"{scope}/dense/biases"]


def normalize(scope, x):
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-3)
    return x * weights[f"{scope}/layer_normalization/gain"] + weights[f"{scope}/layer_normalization/offset"]


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def attend(scope, x):
    q, k, v = (
        dense(f"{scope}/{name}", x).reshape(len(x), config["n_head"], -1).swapaxes(0, 1)
        for name in ("query", "key", "value")
    )
    scores = np.where(np.tri(len(x)), q @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1]), -np.inf)
    return dense(f"{scope}/output", (np.exp(log_softmax(scores)) @ v).swapaxes(0, 1).reshape(x.shape))


def logits(tokens):
    x = weights["/token/embeddings"][tokens] + weights["/position/embeddings"][: len(tokens)]
    for i in range(config["n_layer"]):
        attention, mlp = f"/block_{i}/attention", f"/block_{i}/mlp"
        x = x + attend(f"{attention}/MultiHeadAttention", normalize(attention, x))
        x = x + dense(f"{mlp}/down", np.maximum(dense(f"{mlp}/up", normalize(mlp, x)), 0))
    return dense("/head", normalize("/head", x))


losses = []
for paragraph in text.read_text().split("\n\n")[:200]:
    tokens = [*bpe.encode_ordinary(paragraph), len(ranks)][: config["n_positions"]]
    losses.extend(-log_softmax(logits(tokens[:-1]))[range(len(tokens) - 1), tokens[1:]])
print(f"loss {np.mean(losses):.3f} on {len(losses)} tokens")
