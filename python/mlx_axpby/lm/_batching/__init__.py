"""From the rows of a step to micro-batches of a few shapes, with next to no padding."""
