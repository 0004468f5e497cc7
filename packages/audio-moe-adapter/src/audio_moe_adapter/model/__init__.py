"""The network, its processor, and their pretrained parts."""
