"""The loader beside its peers. `python -m benchmarks.loader --help` lists the parts."""
