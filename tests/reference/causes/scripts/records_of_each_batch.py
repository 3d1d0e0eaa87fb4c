"""A list of dictionaries keeps each batch's outputs."""

import torch
from parts import Net, rows

net, records = Net(2).eval(), []
with torch.no_grad():
    for index in range(60):
        x = rows(4096)
        records.append({"index": index, "input": x, "output": net(x)})
        # paste
