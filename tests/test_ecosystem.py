"""The models in other people's code: transformers' Trainer, PEFT, and a process that has state of its own."""

import subprocess
import sys
from functools import partial

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.testing import assert_close
from transformers import AutoModel, AutoProcessor, Trainer, TrainingArguments


def trainer_for(subject, model, processor, folder, **changes):
    options = {
        "max_steps": 6,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "learning_rate": 5e-3,
    }
    options |= {"remove_unused_columns": False, "use_cpu": True, "save_steps": 3, "report_to": [], "disable_tqdm": True}
    return Trainer(
        model,
        TrainingArguments(folder, **options | changes),
        partial(subject.batch, processor),
        subject.files(),
        subject.files(),
        processing_class=processor,
    )


def test_a_model_learns_under_trainer_which_saves_and_resumes_it(subject, tmp_path):
    def new_trainer():
        model, processor = (auto.from_pretrained(subject.folder / "base") for auto in (AutoModel, AutoProcessor))
        return trainer_for(subject, model, processor, tmp_path)

    trainer, resumed = new_trainer(), new_trainer()
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < 0.98 * before

    trainer.save_model(tmp_path / "final")
    expected = subject.logits(trainer.model, trainer.processing_class)
    assert_close(subject.logits_of(tmp_path / "final"), expected)

    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-3"))
    assert_close(subject.logits(resumed.model.eval(), resumed.processing_class), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{}, {"target_modules": "all-linear", "task_type": "CAUSAL_LM"}], ids=str)
def test_a_plain_lora_config_trains_generates_and_loads_as_a_model(subject, tmp_path, options):
    loaded = subject.load()
    model = get_peft_model(loaded.model, LoraConfig(**options))
    frozen = {name: each.clone() for name, each in model.named_parameters() if not each.requires_grad}

    trainer = trainer_for(subject, model, loaded.processor, tmp_path)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < before
    assert all(torch.equal(model.get_parameter(name), each) for name, each in frozen.items())

    inputs = subject.batch(loaded.processor, subject.files()[:1])
    del inputs["labels"]
    assert model.generate(**inputs, max_new_tokens=2, min_new_tokens=2).shape[1] == inputs["input_ids"].shape[1] + 2

    model.save_pretrained(tmp_path / "adapter")
    assert_close(subject.logits_of(tmp_path / "adapter"), subject.logits(model, loaded.processor), atol=1e-4, rtol=0)


STATE = """
import gc, logging, os, random, signal, sys, threading, warnings
import accelerate, numpy, peft, torch, transformers.pipelines

def state():
    loggers = [logging.getLogger(name) for name in ("", "torch", "transformers", "huggingface_hub")]
    return {
        "seeds": (random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        "threads": (torch.get_num_threads(), torch.get_num_interop_threads(), threading.active_count()),
        "logging": [(each.level, each.handlers[:]) for each in loggers],
        "progress bars": transformers.logging.is_progress_bar_enabled(),
        "warnings": (warnings.filters[:], warnings.showwarning),
        "torch": (torch.get_default_dtype(), torch.is_grad_enabled(), torch.get_float32_matmul_precision()),
        "process": (dict(os.environ), gc.get_threshold(), signal.getsignal(signal.SIGINT), sys.excepthook),
        "numpy": numpy.geterr(),
    }

before = state()
import audio_moe_adapter, dsmr, midilm, moe_core
print([name for name, value in state().items() if value != before[name]])
"""


def test_importing_changes_no_global_state_and_prints_nothing():
    result = subprocess.run([sys.executable, "-c", STATE], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("[]\n", "")
