"""Stands in for nvcc: g++, with the cuda_runtime.h beside this file."""

import re
import subprocess
import sys
from pathlib import Path

# nvcc records each kernel's parameters under its address. Here a template does that.
for path in Path().glob("*.cu"):
    path.write_text(re.sub(r"\{\(const void \*\)(\w+),", r"{shim_kernel(\1),", path.read_text()))

flags = ["-std=c++17", "-Wno-unknown-pragmas", f"-I{Path(__file__).parent}"]
own = [word for word in sys.argv[1:] if not word.startswith(("-Xcompiler", "-arch", "--fmad"))]
sys.exit(subprocess.call(["g++", *flags, "-x", "c++", *own, "-O0"]))
