from formulas import Formula


def formulas(library: str) -> dict[str, Formula]:
    if library == "torch":
        return {
            "axpby": lambda x, y: (0.75 * x).add_(y, alpha=-1.5),
            "affine": lambda x: (0.75 * x).add_(1.5),
        }
    return {"axpby": lambda x, y: 0.75 * x - 1.5 * y, "affine": lambda x: 0.75 * x + 1.5}
