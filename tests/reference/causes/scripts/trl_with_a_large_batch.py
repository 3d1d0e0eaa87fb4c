"""TRL's supervised trainer has too large a batch."""

from datasets import Dataset
from parts import QUIET, llama, tokenizer
from trl import SFTConfig, SFTTrainer

texts = Dataset.from_dict({"text": ["a " * 1000] * 96})
config = SFTConfig("out", max_steps=2, per_device_train_batch_size=48, **QUIET)
SFTTrainer(llama(4, 1000), config, train_dataset=texts, processing_class=tokenizer()).train()
