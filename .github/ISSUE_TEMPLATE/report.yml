name: Results from your machine, or a fault
description: Tell us how the kernels do on your Mac or GPU. A report that all is well helps too.
body:
  - type: textarea
    id: what
    attributes:
      label: What happened
      description: >-
        Any error in full, and the code that gave it. If the install failed, the output of
        `pip install -v .`
  - type: textarea
    id: check
    attributes:
      label: Output of `python -m mlx_axpby check --json`
      description: It has the chip, the versions and the inputs of each failure.
      render: json
    validations:
      required: true
  - type: textarea
    id: compare
    attributes:
      label: Output of `python -m mlx_axpby compare`
      description: >-
        It downloads nothing, and prints a table. Run it on mains power, with nothing else at work.
        On a Mac, a second one with `--unmeasured` tells us which other changes to turn on.
  - type: textarea
    id: bench
    attributes:
      label: Output of `python -m mlx_axpby bench --dtypes bfloat16 --layouts contiguous`
      render: text
