"""What both formats say when they cannot start."""

import importlib
from types import ModuleType

from snugnet.support.errors import InputError, ToolError
from snugnet.support.model_files import ModelFile


def required(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ToolError(
            f"quantizing this model needs the package '{error.name}'. "
            'In snugnet\'s folder, run: pip install ".[quantize]". '
            "For an Intel Mac, see docs/installing.md."
        ) from None


def already_quantized(path: ModelFile) -> InputError:
    return InputError(
        f"{path}: this model is already quantized. Compile it as it is, or give its float original."
    )
