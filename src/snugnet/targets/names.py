"""The names of the targets, apart from their code so that `--help` can list them quickly."""

FAMILIES = {
    "cortex-m0plus": "thumb1",
    "cortex-m4": "cortex_m",
    "cortex-m7": "cortex_m",
    "cortex-m33": "cortex_m",
    "cortex-m55": "helium",
}
"""The package that lists each microcontroller target in its `TARGETS`."""

GPU_TARGETS = ("opencl", "cuda")
TARGET_NAMES = ("generic", "host", *FAMILIES, *GPU_TARGETS)
DEFAULT_TARGET = "generic"
