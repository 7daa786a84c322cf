"""What the server of `tests.forks` imports."""

import gc
import importlib

for name in (
    "librosa.core",
    "lightning.pytorch",
    "petaudio.api.loading",
    "torch.distributed.run",
    "torch.distributed.tensor.parallel",
    "transformers.trainer_seq2seq",
):
    importlib.import_module(name)
gc.freeze()
