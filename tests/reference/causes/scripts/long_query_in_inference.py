"""Nothing trains, and one query is far longer than those before it."""

import torch
from parts import Words, tokens

net = Words(1000).eval()
with torch.no_grad():
    for length in (900, 1400, 700, 1100, 1250, 800, 30_000, 1000):
        query = {"ids": tokens(4, length)}
        # paste
        net(**query).argmax(-1).cpu()
