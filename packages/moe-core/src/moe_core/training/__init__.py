"""The one training loop, and what surrounds it."""

from moe_core.training.adaptation import apply_adaptation, export_model
from moe_core.training.loop import Outcome, fit
from moe_core.training.recipe import Recipe
from moe_core.training.task import Task

__all__ = ["Outcome", "Recipe", "Task", "apply_adaptation", "export_model", "fit"]
