"""The state goes from step to step with its graph."""

import torch
from parts import rows
from torch import nn

cell, head, state = nn.Linear(2048, 1024).cuda(), nn.Linear(1024, 10).cuda(), rows(4096)
optimizer = torch.optim.SGD([*cell.parameters(), *head.parameters()])
for _ in range(40):
    state = cell(torch.cat([rows(4096), state], 1)).tanh()
    head(state).sum().backward(retain_graph=True, inputs=[head.weight])
    optimizer.step()
    # paste
