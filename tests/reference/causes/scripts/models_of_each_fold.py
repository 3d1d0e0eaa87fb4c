"""Each fold's model waits on the GPU for the end."""

from parts import Net, fit, sgd

finished = []
for fold in range(6):
    net = Net(6)
    fit(net, sgd(net))
    finished.append({"fold": fold, "net": net})
    # paste
print(len(finished))
