"""Real data, read in place from beside the checkout or from $RAGZARR_DATA."""

import os
from pathlib import Path

DATA = Path(os.environ.get("RAGZARR_DATA", Path(__file__).parents[3] / "shared" / "data"))
ABSENT = f"the real data sets are not at {DATA}; set RAGZARR_DATA to their folder"
