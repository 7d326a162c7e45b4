"""The names of the targets, apart from their code so that `--help` can list them quickly."""

TARGET_NAMES = ("generic", "host", "cortex-m4")
DEFAULT_TARGET = "generic"
