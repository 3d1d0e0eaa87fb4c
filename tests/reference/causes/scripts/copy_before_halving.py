"""The 32-bit original stays beside the copy that is used."""

import copy

import torch
from parts import Net, rows

original = Net(14)
fast = copy.deepcopy(original).half().eval()
# paste
with torch.no_grad():
    for _ in range(3):
        fast(rows(20_000).half())
