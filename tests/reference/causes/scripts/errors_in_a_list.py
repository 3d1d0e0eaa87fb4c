"""Each bad sample's error is kept for a summary."""

import torch
from parts import Net, rows


@torch.no_grad()
def score(x):
    out = net(x)
    raise ValueError(out.shape)


net, errors = Net(4), []
for _ in range(12):
    try:
        score(rows(12_000))
    except ValueError as error:
        # paste
        errors.append(error)
