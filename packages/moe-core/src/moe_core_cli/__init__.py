"""What the packages' commands share. It stands apart from `moe_core` so that `--help` never waits for torch."""
