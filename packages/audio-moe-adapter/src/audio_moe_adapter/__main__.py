"""`python -m audio_moe_adapter`, which is also what `accelerate launch -m audio_moe_adapter` runs."""

from audio_moe_adapter_cli import main

if __name__ == "__main__":
    main()
