"""The norms and rope, forward and backward together, beside those of mx.fast and PyTorch."""

import both_passes

TARGETS = {
    "rms_norm/128": 2.4,
    "rms_norm/2560": 2.4,
    "layer_norm": 2.4,
    "rope": 2.4,
    "rope/rms_norm": 2.2,
}

if __name__ == "__main__":
    both_passes.report(__doc__, "layer", TARGETS)
