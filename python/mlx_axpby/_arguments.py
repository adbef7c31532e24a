"""Checks for the arguments of ops that are written in Python, worded like the compiled ones."""

from typing import Any

import mlx.core as mx


def wrong_type(op: str, name: str, expected: str, value: object) -> TypeError:
    return TypeError(f"[{op}] {name} must be {expected}, got {type(value).__name__}.")


def to_array(op: str, name: str, value: Any) -> mx.array:
    if isinstance(value, mx.array):
        return value
    if value is None or isinstance(value, str | bytes):
        raise wrong_type(op, name, "an array", value)
    try:
        return mx.array(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise wrong_type(op, name, "an array", value) from error


def to_device(op: str, stream: object) -> mx.Device:
    """The device of a `stream=` argument."""
    if stream is None:
        return mx.default_device()
    if isinstance(stream, mx.Stream | mx.ThreadLocalStream):
        return stream.device
    if not isinstance(stream, mx.Device | mx.DeviceType):
        raise wrong_type(op, "stream", "a stream, a device or None", stream)
    device = stream if isinstance(stream, mx.Device) else mx.Device(stream)
    if not mx.is_available(device):
        raise ValueError(f"[{op}] stream is a device that this MLX does not have.")
    return device


def to_floats(op: str, name: str, value: Any, device: mx.Device) -> mx.array:
    """An array of a real float type that the device has."""
    array = to_array(op, name, value)
    if not mx.issubdtype(array.dtype, mx.floating):
        raise TypeError(f"[{op}] {name} must have a real float type, got {array.dtype}.")
    if array.dtype == mx.float64 and device.type == mx.gpu:
        raise ValueError(
            f"[{op}] {name} is float64, which a GPU does not have. "
            "Use float32, or pass stream=mx.cpu."
        )
    return array
