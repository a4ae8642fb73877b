"""Speed and memory, as ratios to a peer in the same run. `nox -s bench` runs them."""

import os

_GIVEN = dict(os.environ)

import tests.support  # noqa: E402, F401 (keeps every library on loopback)


def restore_environment():
    """Undoes the loopback settings, which hide the credentials for a user's own bucket."""
    for name in os.environ.keys() - _GIVEN.keys():
        del os.environ[name]
    os.environ.update(_GIVEN)
