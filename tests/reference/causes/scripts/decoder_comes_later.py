"""A pipeline's last model has yet to have its turn."""

import torch
from parts import Net, rows

denoiser, decoder = Net(6), Net(3, 2048)
x = rows(14_336)
with torch.no_grad():
    for _ in range(4):
        x = denoiser(x)
    decoder(x[:8].repeat(1, 2))
