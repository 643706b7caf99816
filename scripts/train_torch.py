"""Train a frame classifier with PyTorch, and report its frame accuracy on a test set.

python scripts/train_torch.py configs/fsdd-train.yaml configs/fsdd-test.yaml --target-frames 7
"""

import argparse

import torch
from torch import nn

import streamer
from streamer.cli.console import exit_on_error
from streamer.config import read_job


def make_model(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, outputs))


@torch.no_grad()
def frame_accuracy(model: nn.Module, test: streamer.Loader, target_frames: int) -> float:
    right = total = 0
    for _, x, y in test.sequences():
        log_probabilities = model(x).view(len(x), target_frames, -1).log_softmax(-1)
        right += (streamer.average_predictions(log_probabilities, target_frames).argmax(-1) == y).sum()
        total += (y >= 0).sum()
    return float(right / total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", help="YAML config of the training set")
    parser.add_argument("test", help="YAML config of the test set")
    parser.add_argument("--target-frames", type=int, default=1, help="frames that each window predicts")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for config in (args.train, args.test):
        if read_job(config).loader.outputs:
            parser.error(f"{config} has `outputs`, but this script takes (x, y). Give it a `window` instead.")

    options = {"framework": "torch", "targets": "index"}
    train = streamer.Loader.from_yaml(args.train, target_frames=args.target_frames, seed=args.seed, **options)
    test = streamer.Loader.from_yaml(args.test, **options)
    classes = train.store.num_classes

    torch.manual_seed(args.seed)
    model = make_model(train.batch(0)[0].shape[1], args.target_frames * classes).to(train.store.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
    # At a constant rate, the last steps leave the accuracy to chance, by about a point.
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, args.epochs * len(train))
    for epoch in range(1, args.epochs + 1):
        for x, y in train:  # each pass has a new order
            # Targets beyond a sequence's ends are -100, which cross_entropy ignores.
            loss = nn.functional.cross_entropy(model(x).view(-1, classes), y.view(-1))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print(
            f"epoch {epoch}: test frame accuracy {frame_accuracy(model, test, args.target_frames):.2%}",
            flush=True,
        )


if __name__ == "__main__":
    with exit_on_error():
        main()
