"""`python -m dsmr`, which is also what `accelerate launch -m dsmr` runs."""

from dsmr_cli import main

if __name__ == "__main__":
    main()
