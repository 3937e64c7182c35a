"""Writes follower.onnx and leader.onnx, the example's two models. Copy it to export your own.

    pip install torch onnx onnxscript
    python export.py [FOLDER]

PyTorch's default export is meant for inference: it merges, folds and drops the parameters of a fresh model.
`export` below turns that off. Check the result with `fedbridge inspect FILE`.
"""

import sys
from pathlib import Path

import torch
from torch import nn


class Follower(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(26, 64), nn.ReLU(), nn.Linear(64, 16))

    def forward(self, features):
        return self.layers(features)


class Leader(nn.Module):
    """Ends in logits: fedbridge applies the sigmoid or softmax as part of the loss."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4 + 16, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, features, activation):
        return self.layers(torch.cat([features, activation], dim=1))


def export(model, examples, output_names, path):
    """`examples` maps each input's name to a batch of at least two rows; one row would fix the batch size at 1."""
    model.train()  # In eval mode, Dropout is left out of the file.
    batch = torch.export.Dim("batch")
    program = torch.onnx.export(
        model,
        tuple(examples.values()),
        input_names=list(examples),
        output_names=output_names,
        dynamic_shapes=tuple({0: batch} for _ in examples),
        dynamo=True,
        optimize=False,  # Keeps every parameter separate, under its own name.
        verbose=False,
    )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    program.save(path, external_data=False)


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    torch.manual_seed(0)
    export(Follower(), {"features": torch.randn(8, 26)}, ["activation"], folder / "follower.onnx")
    # An input named as one of the follower's outputs is received from the follower.
    leader_examples = {"features": torch.randn(8, 4), "activation": torch.randn(8, 16)}
    export(Leader(), leader_examples, ["logits"], folder / "leader.onnx")
