"""TRL's supervised trainer cuts nothing, and one text is long."""

from datasets import Dataset
from parts import QUIET, llama, tokenizer
from trl import SFTConfig, SFTTrainer

texts = Dataset.from_dict({"text": ["a " * (30_000 if i == 9 else 900 + i) for i in range(12)]})
order = {"train_sampling_strategy": "sequential", "per_device_train_batch_size": 2}
config = SFTConfig("out", max_steps=6, max_length=None, **order, **QUIET)
SFTTrainer(llama(4, 1000), config, train_dataset=texts, processing_class=tokenizer()).train()
