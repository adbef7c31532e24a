from formulas import Formula


def formulas(library: str) -> dict[str, Formula]:
    if library != "torch":
        return {}
    from torch.nn import functional

    return {
        "swiglu": lambda gate, x: functional.silu(gate) * x,
        "geglu": lambda gate, x: functional.gelu(gate, approximate="tanh") * x,
        "fuse/chain": lambda a, b: (-a.abs()).exp().tanh() * b,
        "fuse/mean": lambda a, b: functional.softplus(a - b).mean(0),
    }
