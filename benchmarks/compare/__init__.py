"""ragzarr beside its peers. docs/benchmarking.md has the commands and the method."""
