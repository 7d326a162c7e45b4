#!/bin/sh
# Installs the last commit as a wheel and from a git URL, and uses each outside the checkout.
set -eu

checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

git clone --quiet "$checkout" clone
cp clone/examples/digits/digits.tflite .
"${PYTHON:-python3}" -m venv env
pip="env/bin/python -m pip --quiet --disable-pip-version-check"

# Zig's first build also makes its C library, so all the builds below share one cache.
export ZIG_GLOBAL_CACHE_DIR="$scratch/zig"

# With no C compiler on the PATH, zig must build the planner.
PATH="$scratch/env/bin" $pip wheel --no-deps --wheel-dir wheels ./clone
$pip install "$(echo wheels/*.whl)[sim]"
env/bin/python -c "from snugnet.memory.packing.sweeps import IS_COMPILED; assert IS_COMPILED"
test -f env/share/cmake/snugnet/snugnetConfig.cmake
env/bin/python -c "import numpy; numpy.save('x.npy', numpy.zeros((1, 8, 8, 1), 'int8'))"
env/bin/snugnet compile digits.tflite -o from-wheel --json >/dev/null
env/bin/snugnet compile digits.tflite -o module --package zephyr --json >/dev/null
test -f module/zephyr/module.yml

# With nothing else on the PATH, code must run here and on the emulator with pip's packages alone.
PATH="$scratch/env/bin" snugnet run digits.tflite --target generic --input x.npy -o here.npz
PATH="$scratch/env/bin" snugnet run digits.tflite --target cortex-m4 --input x.npy -o y.npz
PATH="$scratch/env/bin" snugnet compile digits.tflite -o tested --self-test --json >/dev/null

# The Xtensa interpreter is C in the package, which zig builds where there is no other compiler.
PATH="$scratch/env/bin" XDG_CACHE_HOME="$scratch/cache" python -c \
    "from snugnet.runners.xtensa.library import interpreter; interpreter()"

$pip uninstall --yes snugnet
$pip install "git+file://$scratch/clone"
env/bin/snugnet compile digits.tflite -o from-git --json >/dev/null

diff -r from-wheel from-git
echo "The wheel and the git URL both install, and write the same C."
