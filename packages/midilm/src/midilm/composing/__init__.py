"""From controls and a model's logits to a finished piece."""
