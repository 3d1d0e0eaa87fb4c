"""A teacher that nothing trains runs with autograd on."""

from parts import Net, rows, sgd

student, teacher = Net(2), Net(8).eval()
optimizer = sgd(student)
for _ in range(3):
    x = rows(4096)
    target = teacher(x).detach()
    (student(x) - target).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
