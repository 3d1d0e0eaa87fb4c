"""The first experiment's model and optimizer are still there in the second."""

import torch
from parts import Net, fit

baseline = Net(5)
baseline_optimizer = torch.optim.Adam(baseline.parameters(), fused=True)
fit(baseline, baseline_optimizer)
# paste
deeper = Net(6)
fit(deeper, torch.optim.Adam(deeper.parameters(), fused=True))
