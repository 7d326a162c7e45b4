"""The import rule for each TensorFlow Lite operator that snugnet compiles."""

from snugnet.importers.tables import collect_rules
from snugnet.importers.tflite.operation import Rule

RULES: dict[str, Rule] = collect_rules("snugnet.importers.tflite.operators")
