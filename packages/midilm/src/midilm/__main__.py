"""`python -m midilm`, which is also what `accelerate launch -m midilm` runs."""

from midilm_cli import main

if __name__ == "__main__":
    main()
