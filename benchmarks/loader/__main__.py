import argparse

from benchmarks import workloads
from benchmarks.loader import epochs, planning
from tests.support import servers

PARTS = {
    "prepare": epochs.prepare,
    "padding": planning.padding,
    "huge": planning.huge,
    "local": epochs.local,
    "scan": epochs.scan,
    "minio": epochs.minio,
}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.loader")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--workloads", nargs="+", choices=workloads.NAMES, default=workloads.NAMES)
    options = parser.parse_args()
    names = []
    for name in options.workloads:
        try:
            workloads.load(name, scale=0.01)
            names.append(name)
        except workloads.NoDataError as error:
            print(f"{name} is left out: {error}")
    for part in options.parts:
        if part in ("scan", "minio") and not servers.MINIO:
            print(f"{part} is left out: {servers.NO_MINIO}")
        else:
            PARTS[part](names)


if __name__ == "__main__":
    main()
