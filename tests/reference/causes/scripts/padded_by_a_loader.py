"""One long sample pads its whole batch, which goes to the GPU as it is passed."""

import torch
from parts import Words, sgd
from torch.nn.utils.rnn import pad_sequence

texts = [torch.zeros(9000 if i == 21 else 300 + i, dtype=torch.long) for i in range(32)]
net = Words(1000)
optimizer = sgd(net)
for batch in torch.utils.data.DataLoader(texts, 4, collate_fn=lambda it: pad_sequence(it, True)):
    net(batch.cuda()).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
