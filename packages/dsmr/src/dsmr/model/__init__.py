"""The network, its memory and its processor."""
