"""A dictionary keeps each file's output."""

import torch
from parts import Net, rows

net, by_file = Net(2).eval(), {}
with torch.inference_mode():
    for index in range(90):
        by_file[f"scan {index}"] = net(rows(4096))[:, 0]
        # paste
