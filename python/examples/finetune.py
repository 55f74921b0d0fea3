"""Fine-tunes a language model from transformers on the records of a JSON file.

python finetune.py data.json --dir runs/finetune
cairn export runs/finetune --best --out tuned
"""

import argparse
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import cairn


def main(args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    tokenizer.pad_token = tokenizer.eos_token
    model: torch.nn.Module = AutoModelForCausalLM.from_pretrained(args.model)
    model.to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.1, total_iters=10)

    def collate(records: list[dict[str, object]]) -> dict[str, torch.Tensor]:
        texts = ["\n".join(v for v in record.values() if isinstance(v, str) and v) + tokenizer.eos_token for record in records]
        batch = dict(tokenizer(texts, padding=True, truncation=True, max_length=args.length, return_tensors="pt"))
        return batch | {"labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}

    def loss_of(batch: dict[str, torch.Tensor]) -> torch.Tensor:
        loss: torch.Tensor = model(**{key: tensor.to(device) for key, tensor in batch.items()}).loss
        return loss

    @torch.no_grad()
    def score(batch: dict[str, torch.Tensor]) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
        return {"loss": (loss_of(batch), batch["attention_mask"][:, 1:].sum())}  # weighted by tokens

    train, held_out = cairn.read(args.data).split(0.1, seed=1)
    data = cairn.Loader(train, args.batch, shuffle=42, epochs=None, collate_fn=collate)
    validation = cairn.Loader(held_out, args.batch, collate_fn=collate)

    with cairn.open(args.dir, max_steps=args.steps, keep=1, keep_best=1, best_by="val/loss") as run:
        run.configure(args, fixed=["model"])
        run.track("model", model)
        run.track("optimizer", optimizer)
        run.track("scheduler", scheduler)
        with tempfile.TemporaryDirectory() as folder:  # An export writes these files beside the weights.
            model.config.save_pretrained(folder)  # type: ignore[operator, union-attr]
            tokenizer.save_pretrained(folder)
            for file in Path(folder).iterdir():
                run.attach(file.name, file.read_bytes())

        for batch in run.batches(data):
            loss = loss_of(batch)
            loss.backward()
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
            run.log("loss", loss)
            if run.batch.epoch_ends or run.batch.step == args.steps:
                model.eval()
                print(f"step {run.batch.step}: validation loss {run.evaluate('val', validation, score)['loss']:.3f}")
                model.train()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="JSON or JSON Lines; the strings of each record are joined into one text")
    parser.add_argument("--dir", default="runs/finetune")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=128, help="the most tokens of a text")
    parser.add_argument("--lr", type=float, default=5e-5)
    main(parser.parse_args())
