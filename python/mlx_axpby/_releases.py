"""The releases of MLX. The build reads this too, so it imports nothing."""

OLDEST = "0.32.4"

#: Those on which the whole test suite has passed, the newest last. With each is a nanobind that can
#: exchange arrays with the one inside it.
TESTED = {"0.32.4": "3.1.0", "0.32.5": "3.1.0"}
