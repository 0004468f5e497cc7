"""Train a model's adapter on many more examples than its language model would leave time for.

python packages/audio-moe-adapter/starter/drill.py DATA MODEL FOLDER

Nearly all of a training step is the frozen language model. But a trained adapter shows where each class lies among the
embeddings: at the mean of that class's outputs. So a clip's tokens are drawn towards its class's mean and away from
the others, with no language model. A short ordinary run afterwards teaches the replies again.
"""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from audio_moe_adapter import AudioMoeForConditionalGeneration, load
from audio_moe_adapter.data.examples import Examples, Mixing
from audio_moe_adapter.data.features import FeatureCache
from audio_moe_adapter.data.preparing import prepare_items
from moe_core.balance import balance_loss
from moe_core.corpus.parallel import with_progress
from moe_core.training import Recipe
from moe_core.training.optimizers import build_optimizers, take_step

MIXING = Mixing(domain_weights="speech=0.7,sound=0.6,music=2.4")
RECIPE = Recipe(
    steps=1600, batch_size=256, optimizer="muon", learning_rate=3e-3, schedule="wsd", decay_share=0.8, weight_decay=0.1
)

# Squared distances are in units of the variance among the classes' means, and times this they are logits.
SHARPNESS = 8
CONTRAST_WEIGHT = 2

# So that all clips fit in memory.
KEPT_PER_CLIP = 48
DRAWN_PER_CLIP = 4


class Tokens:
    """Tokens from all training clips, end to end, and the chance of drawing each clip."""

    def __init__(self, examples: Examples) -> None:
        whole = (examples.cache.get(item.files[0]) for item in examples.items)
        clips = [each[torch.randperm(len(each))[:KEPT_PER_CLIP]] for each in whole]
        self.features = torch.cat(clips)
        self.lengths = torch.tensor([len(each) for each in clips])
        self.starts = self.lengths.cumsum(0) - self.lengths

        self.names = sorted({item.label for item in examples.items})
        self.classes = torch.tensor([self.names.index(item.label) for item in examples.items])
        self.chances = torch.tensor([0, *examples.bounds]).diff()

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """A few tokens from each of `count` clips, end to end, and the clips' classes."""
        clips = torch.multinomial(self.chances, count, replacement=True)
        places = self.starts[clips, None] + (torch.rand(count, DRAWN_PER_CLIP) * self.lengths[clips, None]).long()
        return self.features[places.flatten()], self.classes[clips]


@torch.no_grad()
def class_means(model: AudioMoeForConditionalGeneration, examples: Examples, names: list[str]) -> Tensor:
    """[classes, width], from the corpus's own clips, which the model has learned."""
    known = [item for item in examples.items if item.row["stage"] == "1"]
    by_class = ([examples.cache.get(item.files[0]) for item in known if item.label == name] for name in names)
    return torch.stack([model.adapter(model.fusion(torch.cat(clips)))[0].mean(0) for clips in by_class])


def drill(model: AudioMoeForConditionalGeneration, tokens: Tokens, means: Tensor, recipe: Recipe) -> None:
    optimizers, variance = build_optimizers(model, recipe), means.var(0).sum()
    for step in with_progress(range(recipe.steps), "Drilling", recipe.steps):
        features, classes = tokens.draw(recipe.batch_size)
        outputs, routing = model.adapter(model.fusion(features))
        distances = torch.cdist(outputs, means).square().unflatten(0, (-1, DRAWN_PER_CLIP)).mean(1) / variance

        contrast = F.cross_entropy(-SHARPNESS * distances, classes)
        loss = distances.gather(1, classes[:, None]).mean() + CONTRAST_WEIGHT * contrast
        (loss + model.config.balance_weight * balance_loss(routing, "switch", False)).backward()
        take_step(optimizers, recipe.learning_rate_at(step))


if __name__ == "__main__":
    data, source, folder = sys.argv[1:]
    Path(folder).mkdir()
    torch.manual_seed(RECIPE.seed)

    listener = load(source, "cpu", "float32")
    model, processor = listener.model, listener.processor
    cache = FeatureCache(model, processor)
    items = prepare_items(data, (model, processor), cache, MIXING, Path(folder))
    examples = Examples([item for item in items if item.split == "train"], cache, processor, MIXING, RECIPE.seed)

    tokens = Tokens(examples)
    drill(model, tokens, class_means(model, examples, tokens.names), RECIPE)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
