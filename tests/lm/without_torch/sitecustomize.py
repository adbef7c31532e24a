"""transformers imports PyTorch wherever it finds it, which is half of a short command's time."""

import sys

sys.modules["torch"] = None
