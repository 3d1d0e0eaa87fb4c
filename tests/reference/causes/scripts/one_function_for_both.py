"""One function trains and validates, and validation has the larger batch."""

from parts import Net, rows, sgd


def run_epoch(net, size, optimizer=None):
    net.train(optimizer is not None)
    for _ in range(3):
        loss = net(rows(size)).square().mean()
        if optimizer:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()


def main():
    net = Net(6)
    optimizer = sgd(net)
    for _ in range(2):
        run_epoch(net, 1024, optimizer)
        run_epoch(net, 4096)


main()
