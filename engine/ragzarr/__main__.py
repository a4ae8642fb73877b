"""`python -m ragzarr` is the `ragzarr` command."""

from ragzarr.cli.main import main

if __name__ == "__main__":
    main(prog_name="ragzarr")
