"""One party of a split model in PyTorch over gloo: the baseline of bench/training.js.

It is written to be quick: fused Adam, buffers that are reused, receives posted ahead, and the leader's own layers
run while it waits. It writes no checkpoints or metrics and measures no leak, all of which fedbridge does.
It trains until it is killed, and counts its steps in a file.
"""

import itertools
import json
import mmap
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

LEADER, FOLLOWER = 0, 1


def layers(widths):
    modules = []
    for inputs, outputs in zip(widths, widths[1:]):
        modules += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*modules[:-1])


def read_array(settings, name):
    return torch.frombuffer(bytearray(Path(settings["arraysDir"], name).read_bytes()), dtype=torch.float32).clone()


def adam(settings, *modules):
    return torch.optim.Adam(nn.ModuleList(modules).parameters(), lr=settings["learningRate"], fused=True)


def follower_step(settings):
    widths = settings["follower"]
    features = read_array(settings, "follower").view(-1, widths[0])
    model = layers(widths)
    optimizer = adam(settings, model)
    gradient = torch.empty(settings["batchSize"], widths[-1])

    def step(rows):
        activation = model(features.index_select(0, rows))
        arrival = dist.irecv(gradient, LEADER)
        dist.send(activation.detach(), LEADER)
        optimizer.zero_grad()
        arrival.wait()
        activation.backward(gradient)
        optimizer.step()

    return step


def leader_step(settings):
    widths, cut_width = settings["leader"], settings["follower"][-1]
    features = read_array(settings, "leader").view(-1, widths[0])
    labels = read_array(settings, "labels")
    if settings["loss"] == "bce":
        labels, loss_of = labels.view(-1, 1), functional.binary_cross_entropy_with_logits
    else:
        labels, loss_of = labels.long(), functional.cross_entropy
    bottom, top = layers(widths), layers([widths[-1] + cut_width, *settings["top"]])
    optimizer = adam(settings, bottom, top)
    received = torch.empty(settings["batchSize"], cut_width)

    def step(rows):
        arrival = dist.irecv(received, FOLLOWER)
        optimizer.zero_grad()
        own = bottom(features.index_select(0, rows))
        targets = labels.index_select(0, rows)
        # The graph is cut here too, so that the follower has its gradient before the bottom layers get theirs.
        own_cut = own.detach().requires_grad_(own.requires_grad)
        arrival.wait()
        activation = received.detach().requires_grad_()
        loss = loss_of(top(torch.cat([own_cut, activation], dim=1)), targets)
        loss.backward()
        departure = dist.isend(activation.grad.contiguous(), FOLLOWER)
        if own.requires_grad:
            own.backward(own_cut.grad)
        optimizer.step()
        departure.wait()
        return loss.item()

    return step


def main():
    settings = json.loads(sys.argv[1])
    is_leader = settings["role"] == "leader"
    torch.set_num_threads(1)
    torch.set_num_interop_threads(1)
    torch.manual_seed(0)
    store = dist.FileStore(settings["storePath"], 2)
    rank = LEADER if is_leader else FOLLOWER
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=120))
    step = leader_step(settings) if is_leader else follower_step(settings)
    shuffler = torch.Generator().manual_seed(0)

    with open(settings["countPath"], "r+b") as file:
        counter = memoryview(mmap.mmap(file.fileno(), 8)).cast("d")
    first_loss = None
    for epoch in itertools.count():
        loss = 0.0
        for rows in torch.randperm(settings["rowCount"], generator=shuffler).split(settings["batchSize"]):
            batch_loss = step(rows)
            if is_leader:
                loss += batch_loss
                counter[0] += 1
        first_loss = first_loss or loss
        assert not is_leader or epoch < 3 or loss < first_loss, "the baseline did not learn"


if __name__ == "__main__":
    main()
