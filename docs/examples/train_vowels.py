"""Trains a classifier of speakers on Japanese Vowels. Stop it and run it again: it resumes.

    python docs/examples/train_vowels.py DATA OUT [--stop-after STEPS] [--workers N]

DATA is a folder with JapaneseVowels_TRAIN.ts and JapaneseVowels_TEST.ts (Kudo, Toyama and Shimbo,
1999; UCI Machine Learning Repository). OUT gets the datasets and the checkpoint. However often it
is stopped, it ends with the same weights.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

import ragzarr as rz
from ragzarr.interop.torch import ResumableDataLoader

CHANNELS, SPEAKERS, EPOCHS, SAVE_EVERY = 12, 9, 12, 50


def series(path):
    """After "@data", a line holds the channels and then the speaker, with ":" between them."""
    for line in path.read_text(encoding="utf-8").partition("@data")[2].split():
        *channels, speaker = line.split(":")
        frames = np.array([channel.split(",") for channel in channels], np.float32).T
        yield {"frames": frames, "speaker": int(speaker) - 1}


def dataset(data, out, part):
    url = out / part.lower()
    if not url.exists() or not len(rz.open(url)):
        schema = {"frames": rz.Tensor((None, CHANNELS), "float32"), "speaker": "int64"}
        with rz.create(url, schema, overwrite=True) as ds:
            ds.extend(series(data / f"JapaneseVowels_{part}.ts"))
    return rz.open(url)


def add_noise(sample):
    """Seeded by the loader, so a resumed run adds the same noise."""
    noise = np.random.default_rng(sample["_seed"]).normal(0, 0.02, sample["frames"].shape)
    return {**sample, "frames": sample["frames"] + noise.astype(np.float32)}


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.features = torch.nn.Conv1d(CHANNELS, 64, 3, padding=1)
        self.scores = torch.nn.Linear(64, SPEAKERS)

    def forward(self, batch):
        features = self.features(batch["frames"].transpose(1, 2)).relu()
        real = batch["frames/mask"][:, None, :]
        return self.scores((features * real).sum(2) / real.sum(2))


def train(model, ds, checkpoint, stop_after, workers):
    """Whether it ran to the end."""
    loader = rz.Loader(
        ds, 16, epochs=EPOCHS, bucket_by="frames", collate="padded", mask=True, transform=add_noise
    )
    batches = ResumableDataLoader(loader, num_workers=workers)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    parts = {"model": model, "optimizer": optimizer, "batches": batches}
    step = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        print(f"Resuming after step {step} of {len(batches)}, in epoch {loader.epoch}.")
    for taken, batch in enumerate(batches, 1):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch), batch["speaker"]).backward()
        optimizer.step()
        step += 1
        if step % SAVE_EVERY == 0 or step == len(batches) or taken == stop_after:
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save({"step": step, **states}, checkpoint.with_suffix(".new"))
            checkpoint.with_suffix(".new").replace(checkpoint)
        if taken == stop_after:
            print(f"Stopped after step {step}.")
            return False
    return True


@torch.no_grad()
def accuracy(model, ds):
    loader = rz.Loader(ds, 64, shuffle=False, even="exact", collate="padded", mask=True)
    batches = ResumableDataLoader(loader)
    return sum(int((model(each).argmax(1) == each["speaker"]).sum()) for each in batches) / len(ds)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--stop-after", type=int, metavar="STEPS")
    parser.add_argument("--workers", type=int, default=0)
    options = parser.parse_args(arguments)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the model is tiny
    model = Classifier()
    training, test = (dataset(options.data, options.out, part) for part in ("TRAIN", "TEST"))
    if train(model, training, options.out / "checkpoint.pt", options.stop_after, options.workers):
        print(f"Test accuracy: {accuracy(model, test):.3f}")


if __name__ == "__main__":
    main()
