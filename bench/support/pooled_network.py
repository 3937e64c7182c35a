"""The built-in network's layers on pooled data in one PyTorch process, from the two CSV files: a baseline of bench/defaults.js."""

import json
import sys

import pandas
import torch
from torch import nn
from torch.nn import functional

VALID_FRACTION = 0.2


def standardised(frame):
    values = torch.tensor(frame.to_numpy(dtype="float32"))
    return (values - values.mean(0)) / values.std(0)


def area_under_roc(scores, labels):
    ranks = scores.argsort().argsort().double() + 1
    positives = labels.sum().item()
    return (ranks[labels == 1].sum().item() - positives * (positives + 1) / 2) / (positives * (len(labels) - positives))


def main():
    settings = json.loads(sys.argv[1])
    torch.manual_seed(0)
    pooled = pandas.read_csv(settings["leader"]).merge(pandas.read_csv(settings["follower"]), on="id")
    own, other = standardised(pooled.filter(like="own")), standardised(pooled.filter(like="other"))
    labels = torch.tensor(pooled["label"].to_numpy(dtype="float32"))
    bottom = nn.Sequential(nn.Linear(other.shape[1], 64), nn.ReLU(), nn.Linear(64, 16))
    top = nn.Sequential(nn.Linear(own.shape[1] + 16, 64), nn.ReLU(), nn.Linear(64, 1))
    optimizer = torch.optim.Adam([*bottom.parameters(), *top.parameters()], lr=settings["lr"], fused=True)

    def logits_of(rows):
        return top(torch.cat([own.index_select(0, rows), bottom(other.index_select(0, rows))], dim=1)).squeeze(1)

    valid_count = int(len(labels) * VALID_FRACTION)
    valid, train = torch.randperm(len(labels)).split([valid_count, len(labels) - valid_count])
    for _ in range(settings["epochs"]):
        for rows in train[torch.randperm(len(train))].split(settings["batchSize"]):
            optimizer.zero_grad()
            functional.binary_cross_entropy_with_logits(logits_of(rows), labels[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            scores = logits_of(valid)
    print(json.dumps({"auc": area_under_roc(scores, labels[valid])}))


if __name__ == "__main__":
    main()
