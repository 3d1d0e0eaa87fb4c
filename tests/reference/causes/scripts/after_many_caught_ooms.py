"""Caught OOMs have used up the time for searches before the one that ends it."""

import contextlib

import torch
from parts import Net, rows
from unfrag import _inspection

_inspection.FIRST_SECONDS = _inspection.SHARE_OF_THE_RUN = 0
with contextlib.suppress(torch.OutOfMemoryError):
    rows(1 << 20)
net, kept = Net(2), []
with torch.no_grad():
    for _ in range(90):
        kept.append(net(rows(4096)))
        # paste
