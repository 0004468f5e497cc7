"""Scoring music against its captions and against real music, and looking inside the model."""
