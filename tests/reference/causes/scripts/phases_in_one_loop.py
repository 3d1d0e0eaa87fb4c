"""The same lines train and validate, and validation sums its losses."""

from parts import Net, rows, sgd

net = Net(4)
optimizer = sgd(net)
for phase in ("train", "val", "train"):
    net.train(phase == "train")
    running = 0.0
    for _ in range(4 if phase == "train" else 30):
        loss = net(rows(512)).square().mean()
        if phase == "train":
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        running += loss
