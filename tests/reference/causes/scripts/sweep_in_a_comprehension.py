"""A sweep returns each trial's model and optimizer, into a list that has no name yet."""

from parts import Net, fit, sgd


def trial(number):
    net = Net(6)
    optimizer = sgd(net)
    fit(net, optimizer)
    # paste
    return {"number": number, "net": net, "optimizer": optimizer}


print(len([trial(number) for number in range(6)]))
