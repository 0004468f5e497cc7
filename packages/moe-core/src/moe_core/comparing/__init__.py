"""Training variants of a model under one budget and several seeds, and tabulating how they do."""

from moe_core.comparing.results import Comparison
from moe_core.comparing.running import compare
from moe_core.comparing.studies import Scores, Study, Subject

__all__ = ["Comparison", "Scores", "Study", "Subject", "compare"]
