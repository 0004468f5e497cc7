"""The starter's loss in int8 against its usual precision, token by token, so that every key comes from the memory.

python packages/midilm/benchmarks/int8.py DATA
"""

import sys

import numpy as np
import torch

import midilm
from midilm.data.augmentation import NO_AUGMENTATION
from midilm.data.examples import Example, Examples
from midilm.data.preparing import opened

WINDOWS = 64


def losses(composer: midilm.Composer, example: Example) -> np.ndarray:
    step = composer.model.start_decoding(**composer.processor.pad([example.text], [example.music[:1]]))
    logits = torch.from_numpy(np.concatenate([step([token]) for token in example.music[1:-1]]))
    return torch.nn.functional.cross_entropy(logits, torch.tensor(example.music[2:]), reduction="none").numpy()


if __name__ == "__main__":
    composers = {str(dtype): midilm.load(device="cpu", dtype=dtype) for dtype in ("auto", "int8")}
    with opened(sys.argv[1]) as data:
        source = Examples(data, "test", composers["auto"].processor, 1024, NO_AUGMENTATION, seed=0)
        examples = [source.draw(index) for index in range(WINDOWS)]
    for name, composer in composers.items():
        every = np.concatenate([losses(composer, each) for each in examples])
        print(f"{name}: {every.mean():.4f} nats per token, over {len(every):,}")
