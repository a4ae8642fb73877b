"""One rank of a gloo job on loopback: `python ddp_rank.py RANK FOLDER URL`. Prints what it saw."""

import datetime
import json
import sys

import torch
import torch.distributed as dist

import ragzarr as rz
from ragzarr.interop.torch import LoaderDataset

MODES = [{}, {"window": 1, "max_elements": 20}]


def main(rank, folder, url):
    dist.init_process_group(
        "gloo",
        init_method=f"file://{folder}/rendezvous",
        rank=int(rank),
        world_size=2,
        timeout=datetime.timedelta(seconds=120),
    )
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    seen = []
    for mode in MODES:
        loader = rz.Loader(rz.open(url), 2, collate="padded", **mode)
        seen.append([])
        for batch in torch.utils.data.DataLoader(LoaderDataset(loader), None, num_workers=2):
            optimizer.zero_grad()
            model(batch["y"].float()[:, None]).square().mean().backward()  # waits for the other
            optimizer.step()
            seen[-1].append(batch["_rows"].tolist())
    json.dump({"rows": seen, "weight": model.module.weight.item()}, sys.stdout)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
