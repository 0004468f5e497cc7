"""Scoring a model, and looking inside it."""
