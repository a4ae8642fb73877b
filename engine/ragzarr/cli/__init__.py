"""The `ragzarr` command."""
