"""The dynamic tensor: indexing, batched reads and writes, and the sidecars."""
