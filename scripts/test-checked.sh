#!/usr/bin/env bash
# Run the damaged-checkpoint tests on kernels that check every index. The checkout's own kernels are left alone.
# Usage: [PYTHON=.venv/bin/python] scripts/test-checked.sh [PYTEST ARGUMENTS]
set -euo pipefail
cd "$(dirname "$0")/.."
python=$(realpath --no-symlinks "$(command -v "${PYTHON:-.venv/bin/python}")")
export IHOMER_CHECKED=1

# A copy of the library. Times are kept, so that a later run compiles only what has changed.
copy=build/checked-copy
mkdir -p "$copy"
find "$copy" -name '*.py' -delete
find setup.py ihomer_lite tests/support tests/learner/test_damage.py -name '*.py' \
    -exec cp --preserve=timestamps --parents --target-directory "$copy" {} +
cd "$copy"
"$python" setup.py --quiet build_ext --inplace --parallel "$(nproc)" >build.log 2>&1 || { cat build.log; exit 1; }

"$python" - "$@" <<'PYTHON'
import sys

import pytest
from ihomer_lite import IHomerPlus

with pytest.raises(IndexError):  # or this is not the checked build
    IHomerPlus(["a"], ["b"])._decider.threshold(1)
# A kernel that hangs cannot be interrupted, so the timeout ends the process.
timeout = ["-o", "faulthandler_timeout=120", "-o", "faulthandler_exit_on_timeout=true"]
sys.exit(pytest.main(["--quiet", "-c", "/dev/null", "--rootdir", ".", *timeout, "tests", *sys.argv[1:]]))
PYTHON
