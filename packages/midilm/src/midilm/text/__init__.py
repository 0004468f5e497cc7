"""Words: writing captions for pieces, and reading controls from prompts."""
