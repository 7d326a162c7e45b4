"""Embeds an offline memory plan in a .tflite file, for TensorFlow Lite Micro."""

from snugnet.pin.pinning import Pinned, pin_model

__all__ = ["Pinned", "pin_model"]
