"""The teacher was trained here, and only a function names it."""

import torch
from parts import Net, fit, rows, sgd


def target_for(x):
    with torch.no_grad():
        return teacher(x)


teacher = Net(6)
fit(teacher, sgd(teacher))
student = Net(6)
optimizer = sgd(student)
# paste
for _ in range(2):
    x = rows(3072)
    (student(x) - target_for(x)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
