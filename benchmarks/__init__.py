"""Speed and memory, as ratios to a peer in the same run. `nox -s bench` runs them."""

import tests.support  # noqa: F401 (keeps every library on loopback)
