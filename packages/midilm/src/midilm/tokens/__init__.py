"""The two token formats: `bars`, and the paper's `remi+`."""
