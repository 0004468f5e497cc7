"""The network, as Hugging Face classes."""
