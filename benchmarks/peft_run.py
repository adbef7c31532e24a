"""The run of `mlx_lm.lora` in PyTorch with PEFT: the same batches, adapters, loss and rate."""

from types import SimpleNamespace

import numpy as np
import peft
import torch
from mlx_lm import lora
from mlx_lm.tuner.datasets import CacheDataset, load_dataset
from mlx_lm.tuner.trainer import iterate_batches
from transformers import AutoModelForCausalLM, AutoTokenizer

IGNORED = -100


def adapted(args: SimpleNamespace, device: str) -> torch.nn.Module:
    """float32 on a CPU, where bfloat16 is faster only on some processors."""
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=dtype).to(device)
    layers, rank = model.config.num_hidden_layers, args.lora_parameters["rank"]
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=rank * args.lora_parameters["scale"],
        target_modules=[f"{name}_proj" for name in ["q", "k", "v", "o", "gate", "up", "down"]],
        layers_to_transform=list(range(layers))[-max(args.num_layers, 0) :],
    )
    return peft.get_peft_model(model, config).train()


def main() -> None:
    given = {k: v for k, v in vars(lora.build_parser().parse_args()).items() if v is not None}
    args = SimpleNamespace(**lora.CONFIG_DEFAULTS | given | {"train": True})
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = adapted(args, device)
    optimizer = torch.optim.Adam(
        [p for p in model.parameters() if p.requires_grad], args.learning_rate, fused=True
    )
    rows = CacheDataset(load_dataset(args, AutoTokenizer.from_pretrained(args.model))[0])
    np.random.seed(args.seed)
    batches = iterate_batches(rows, args.batch_size, args.max_seq_length, loop=True)
    counted = 0
    for step, arrays in zip(range(1, args.iters + 1), batches, strict=False):
        tokens, lengths = (torch.tensor(np.array(a), device=device).long() for a in arrays)
        positions = torch.arange(1, tokens.shape[1], device=device)
        counts = (positions >= lengths[:, :1]) & (positions < lengths[:, 1:])
        logits = model(tokens[:, :-1], use_cache=False).logits.flatten(0, 1).float()
        targets = torch.where(counts, tokens[:, 1:], IGNORED).flatten()
        loss = torch.nn.functional.cross_entropy(logits, targets, ignore_index=IGNORED)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        counted += counts.sum().item()
        print(f"{step:4} {loss.item():.3f} after {counted / 1000:.1f}k", flush=True)
    if device == "cuda":
        print(f"a peak memory of {torch.cuda.max_memory_allocated() / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
