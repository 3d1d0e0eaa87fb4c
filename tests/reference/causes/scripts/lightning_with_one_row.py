"""A Lightning module is too deep for a batch of 1."""

import lightning
import torch
from parts import Net, sgd


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net(8)

    def training_step(self, batch, _):
        return self.net(batch).sum()

    def configure_optimizers(self):
        return sgd(self)


task, loader = Task(), torch.utils.data.DataLoader([torch.zeros(4096, 1024)] * 3)
# paste
quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
lightning.Trainer(max_epochs=1, **quiet).fit(task, loader)
