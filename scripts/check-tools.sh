#!/usr/bin/env bash
# Say which of Debian's packages are missing for a build with the given Python.
set -euo pipefail
python=${1:-python3}

if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    echo "ihomer-edge needs Python 3.11 or later, and '$python' is missing or older." >&2
    exit 1
fi

missing=()
"$python" -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
[[ -f $("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] || missing+=(python3-dev)
compiler=${CC:-gcc}
$compiler -E -x c - <<<'#include <stdlib.h>' &>/dev/null || missing+=(build-essential)

if ((${#missing[@]})); then
    echo "Missing: ${missing[*]}. Install with: sudo apt install ${missing[*]}" >&2
    exit 1
fi
