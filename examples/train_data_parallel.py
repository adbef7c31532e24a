"""Train on the digits in several processes, with the optimizer's state sharded between them.

    mlx.launch --backend ring -n 2 -- python examples/train_data_parallel.py

Each process takes a share of every batch, and keeps the momentum of only its share of the leaves.
So no process clips the whole gradient: `ax.clip_grad_norm(..., group=)` finds its norm from the
shards. Run with plain `python`, it gives the same losses in one process.
"""

import argparse

import mlx.core as mx
import mlx.nn as nn
from mlx.utils import tree_flatten, tree_unflatten

import digits
import mlx_axpby as ax

BATCH = 120
LEARNING_RATE = 0.3
MOMENTUM = 0.9
MAX_NORM = 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    epochs = parser.parse_args().epochs
    group = mx.distributed.init()
    rank, size = group.rank(), group.size()

    mx.random.seed(0)  # every process makes the same model and the same batches
    images, test_images, labels, test_labels = digits.load()
    model = nn.Sequential(nn.Linear(digits.PIXELS, 64), nn.Tanh(), nn.Linear(64, digits.CLASSES))
    own = [path for path, _ in tree_flatten(model.parameters())][rank::size]
    velocity = {
        path: mx.zeros_like(a) for path, a in tree_flatten(model.parameters()) if path in own
    }

    def share_of_loss(samples: mx.array) -> mx.array:
        return ax.cross_entropy(model(images[samples]), labels[samples], reduction="sum") / BATCH

    def total(tree: object) -> dict[str, mx.array]:
        return {path: mx.distributed.all_sum(a) for path, a in tree_flatten(tree)}

    for epoch in range(epochs):
        for batch in digits.shuffled_batches(len(images), BATCH):
            share, grads = nn.value_and_grad(model, share_of_loss)(batch[rank::size])
            loss, grads = mx.distributed.all_sum(share), total(grads)
            # Every process must take part in every sum, its own leaves' or not, in one order.
            mx.eval(loss, grads)
            shard, norm = ax.clip_grad_norm(
                {path: grads[path] for path in own}, MAX_NORM, group=group
            )
            velocity = ax.tree_axpby(velocity, shard, MOMENTUM, 1)
            mx.eval(velocity, norm)
            weights = dict(tree_flatten(model.parameters()))
            steps = total(
                {path: velocity.get(path, mx.zeros_like(a)) for path, a in weights.items()}
            )
            mx.eval(steps)
            model.update(
                tree_unflatten(list(ax.tree_axpby(weights, steps, 1, -LEARNING_RATE).items()))
            )
        if rank == 0:
            print(f"epoch {epoch + 1}: loss {loss.item():.6f}, gradient norm {norm.item():.6f}")
    if rank == 0:
        print(f"processes: {size}")
        print(f"test accuracy: {digits.accuracy(model, test_images, test_labels):.3f}")


if __name__ == "__main__":
    main()
