"""The package installs as any other does, and its examples run outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, command


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installation_has_the_command_and_runs_the_quickstart(origin, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    subprocess.run([sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", "env"], check=True)
    scripts = tmp_path / "env" / "bin"
    install = [scripts / "python", "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    without_go = os.environ | {"PATH": str(scripts)}
    if origin == "wheel":
        subprocess.run(["make", "-C", ROOT, "wheel", f"PYTHON={sys.executable}", f"DIST={tmp_path}"], check=True)
        subprocess.run([*install, *tmp_path.glob("cairn_torch-*.whl")], check=True, env=without_go)
    else:
        subprocess.run([*install, f"git+{ROOT.as_uri()}"], check=True)

    shutil.copy(ROOT / "python/examples/quickstart.py", ".")
    train = "import cairn, quickstart; assert '/env/' in cairn.__file__; quickstart.main('run', steps=20)"
    subprocess.run(["cairn", "run", "--dir", "run", "--", "python", "-c", train], check=True, env=without_go)
    assert json.loads(subprocess.check_output(["cairn", "status", "run", "--json"], env=without_go))["step"] == 20


@pytest.mark.model
def test_the_fine_tuning_passes_the_drill_and_exports_a_model():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    records = [{"question": f"What marks trail number {n}?", "answer": "A cairn of purple stones."} for n in range(40)]
    Path("data.json").write_text(json.dumps(records, indent=1))
    finetune = [sys.executable, ROOT / "python/examples/finetune.py", "data.json", "--dir", "run", "--lr", "2e-4"]
    assert command("drill", "--steps", 11, "--", *finetune).startswith("exact")

    subprocess.run([*finetune, "--steps", "27"], check=True)
    command("export", "run", "--best", "--out", "tuned")
    model, report = AutoModelForCausalLM.from_pretrained("tuned", output_loading_info=True)
    assert not any(report.values())
    assert model.lm_head.weight is model.transformer.wte.weight
    tokenizer = AutoTokenizer.from_pretrained("tuned")
    answer = model.generate(**tokenizer("What marks trail number 77?\n", return_tensors="pt"), max_new_tokens=8)
    assert "A cairn of purple stones." in tokenizer.decode(answer[0])
