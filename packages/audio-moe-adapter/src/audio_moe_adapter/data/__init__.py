"""From a collection of recordings to training examples."""
