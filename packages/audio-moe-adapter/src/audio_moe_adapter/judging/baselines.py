"""What a model's score is held against: a linear probe on its features, and Whisper's transcripts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from transformers.utils import logging

from audio_moe_adapter.data.items import Recording
from audio_moe_adapter.model.loading import Pair
from audio_moe_adapter.model.pretrained import fetching, load_frozen
from audio_moe_adapter.sound import SAMPLE_RATE
from moe_core.corpus.parallel import with_progress

_PROBE_PENALTY = 1.0


@torch.enable_grad()
def linear_probe(known: Tensor, labels: Sequence[str], asked: Tensor) -> list[str]:
    """The class of each row of `asked`, by logistic regression on the standardised rows of `known`."""
    classes = sorted(set(labels))
    targets = torch.tensor([classes.index(label) for label in labels])
    mean, scale = known.mean(0), known.std(0, correction=0) + 1e-4
    inputs = (known - mean) / scale

    weight = torch.zeros(len(classes), known.shape[1], requires_grad=True)
    bias = torch.zeros(len(classes), requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = F.cross_entropy(F.linear(inputs, weight, bias), targets, reduction="sum")
        total = total + _PROBE_PENALTY / 2 * weight.square().sum()
        total.backward()
        return total

    optimizer.step(loss)
    return [classes[index] for index in F.linear((asked - mean) / scale, weight, bias).argmax(1).tolist()]


@contextmanager
def _without_advice() -> Iterator[None]:
    """transformers warns about settings in Whisper's own published files, which a user cannot change."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)


@_without_advice()
def transcribe(pair: Pair, files: Sequence[Recording]) -> dict[Recording, str]:
    """What the whole of the model's own Whisper, decoder and all, writes down for each file."""
    model, processor = pair
    name, revision = model.config.encoder, model.config.encoder_revision
    whisper = load_frozen(WhisperForConditionalGeneration, name, revision=revision, dtype=model.dtype).to(model.device)
    with fetching(name, revision):
        scribe = WhisperProcessor.from_pretrained(name, revision=revision, trust_remote_code=False)

    transcripts, different = {}, list(dict.fromkeys(files))
    for file in with_progress(different, "Transcribing", len(different)):
        # The feature cache has already reported each file's defects.
        samples = processor.read(file, warn=lambda _: None)
        is_long = len(samples) > scribe.feature_extractor.n_samples
        whole = {"truncation": False, "padding": "longest"} if is_long else {}
        inputs = scribe(samples, sampling_rate=SAMPLE_RATE, return_attention_mask=True, return_tensors="pt", **whole)

        ids = whisper.generate(**inputs.to(model.device, model.dtype), return_timestamps=is_long)
        transcripts[file] = scribe.batch_decode(ids, skip_special_tokens=True)[0].strip()
    return transcripts
