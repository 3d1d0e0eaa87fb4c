"""A checkpoint of a model and its optimizer stays in a function's variable."""

import torch
from parts import Net, fit


def save():
    net = Net(6)
    optimizer = torch.optim.Adam(net.parameters(), fused=True)
    fit(net, optimizer, count=16)
    torch.save({"net": net.state_dict(), "adam": optimizer.state_dict(), "epoch": 3}, "last.pt")


def resume():
    net = Net(6)
    optimizer = torch.optim.Adam(net.parameters(), fused=True)
    saved = torch.load("last.pt", map_location="cuda")
    net.load_state_dict(saved["net"])
    optimizer.load_state_dict(saved["adam"])
    for _ in range(saved["epoch"], 5):
        fit(net, optimizer, count=1024)


save()
resume()
