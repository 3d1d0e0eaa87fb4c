"""A Lightning module keeps every validation batch's outputs."""

import lightning
import torch
from parts import Net


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.outputs = Net(2), []

    def validation_step(self, batch, _):
        self.outputs.append(self.net(batch))
        # paste


loader = torch.utils.data.DataLoader([torch.zeros(4096, 1024)] * 80)
lightning.Trainer(logger=False, enable_progress_bar=False).validate(Task(), loader)
