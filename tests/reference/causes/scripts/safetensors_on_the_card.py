"""The weights were read straight onto the GPU, and copied from there."""

from parts import Net, fit, sgd
from safetensors.torch import load_file, save_file

net = Net(9)
save_file(net.state_dict(), "net.safetensors")
weights = load_file("net.safetensors", device="cuda")
net.load_state_dict(weights)
fit(net, sgd(net), count=1536)
