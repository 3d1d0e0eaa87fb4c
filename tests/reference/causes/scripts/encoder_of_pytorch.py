"""PyTorch's own Transformer, in mixed precision with a scaler."""

import torch
from torch import nn

layer = nn.TransformerEncoderLayer(512, 8, batch_first=True)
encoder = nn.TransformerEncoder(layer, 12, enable_nested_tensor=False).cuda()
optimizer = torch.optim.AdamW(encoder.parameters(), fused=True)
# paste
for _ in range(3):
    x = torch.zeros(16, 512, 512, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        loss = encoder(x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
