#!/usr/bin/env bash
# Install the package in an environment unlike the checkout's, and test the installed copy.
#
#   scripts/test-environment.sh lowest WORK [PYTEST ARGUMENTS]
#       The oldest Python, and the lowest version of everything that pyproject.toml declares.
#   scripts/test-environment.sh newest WORK [PYTEST ARGUMENTS]
#       Python 3.13, as in Raspberry Pi OS trixie: installed from a git URL, then upgraded from a folder.
#
# WORK must not exist yet. The arguments replace the usual choice of tests.
set -euo pipefail
[[ $# -ge 2 && $1 =~ ^(lowest|newest)$ ]] || { sed -n '2,9s/^# \?//p' "$0" >&2; exit 2; }
checkout=$(dirname "$(dirname "$(realpath "$0")")")
environment=$1 work=$(realpath -m "$2")
shift 2
mkdir "$work" "$work"/{source,run}
unset PYTHONPATH
# The install and the upgrade compile the same C.
export PATH=/usr/lib/ccache:$PATH CCACHE_DIR=${CCACHE_DIR:-$work/ccache} CCACHE_NOHASHDIR=1 OPENBLAS_NUM_THREADS=1

# What leans on a dependency or on the interpreter: the service as a process, bad input, TLS, every
# source, the learners, the released files and each command.
tests=(
    tests/control/test_{bad_input,broker_security,commands,config,label_spellings,reference}.py
    tests/learner/test_{base,conformance}.py
    tests/monitor/test_{baseline,one_path}.py
    tests/ops/test_{architectures,dashboards,demo}.py
    tests/released
    tests/replay/test_{command,csv_logs,log_times,orders}.py
    tests/rules/test_one_time_parser.py
    tests/service/test_{end_to_end,wire}.py
    tests/sources
)
test_tools=(hypothesis jsonschema pytest scikit-learn scipy)

step() { printf '\n-- %s (%d s)\n' "$1" "$SECONDS"; }
pip() { "$bin/python" -m pip --quiet --disable-pip-version-check "$@"; }
requirements() { python3 "$checkout/scripts/requirements.py" "$@"; }
is_version() { [[ $("$1" --version 2>/dev/null) == "Python $2."* ]]; }

# Print the path of a Python of version $1.
find_python() {
    if is_version python3 "$1"; then
        command -v python3
    elif command -v micromamba >/dev/null; then
        micromamba create --yes --quiet --prefix "$work/python" --override-channels --channel conda-forge "python=$1" >&2 &&
            echo "$work/python/bin/python"
    elif is_version "python$1" "$1"; then
        command -v "python$1"
    else
        echo "This needs Python $1. Put python$1 on PATH, or install micromamba, which then fetches it." >&2
        return 1
    fi
}

install_lowest() {
    python=$(find_python "$(sed -n 's/^requires-python = ">=\(.*\)"$/\1/p' "$checkout/pyproject.toml")")
    "$python" -m venv "$work/venv"
    bin=$work/venv/bin
    requirements --lowest build demo modbus report | tee "$work/lowest.txt" | xargs
    pip install --requirement "$work/lowest.txt" "${test_tools[@]}"
    pip install --no-deps --no-build-isolation "$work/source"
}

install_newest() {
    local installer=("$checkout/systemd/install.sh" --root "$work/root" install) config=$work/root/etc/ihomer/ihomer.toml
    PYTHON=$(find_python 3.13)
    export PYTHON
    bin=$work/root/opt/ihomer/current/bin
    "${installer[@]}" "git+file://$checkout" >/dev/null
    "$bin/python" -c 'import pymodbus, serial'
    # The upgrade checks this config, and starts nothing.
    cat >>"$config" <<END
[assets.meter]
channels = ["amps"]
source = { serial = "/dev/ttyAMA0", modbus = { registers.amps = { address = 0 } } }
END
    "${installer[@]}" "$work/source" >/dev/null
    "$bin/python" -c 'import pymodbus, serial'
    requirements demo report | pip install --requirement /dev/stdin "${test_tools[@]}"
}

git -C "$checkout" ls-files -z | tar -C "$checkout" --null -T - -c | tar -C "$work/source" -x
# The tests run in a folder without the packages' code, so that they import what was installed.
cp -a "$work"/source/{configs,docs,tests,pyproject.toml,README.md} "$work/run"
mkdir "$work/run/firmware_bridge"
cp -a "$work/source/firmware_bridge/firmware" "$work/run/firmware_bridge"

step "Install"
"install_$environment"
cd "$work/run"

step "The command replays a log, on compiled kernels, with $("$bin/python" --version)"
"$bin/python" -c '
import ihomer_lite, sys
kernels = [module.__file__ for name, module in sys.modules.items() if name.endswith("_kernel")]
assert kernels and all(path.endswith(".so") for path in kernels), kernels'
"$bin/ihomer" simulate pump.csv --duration 120d --fault-every 10d
"$bin/ihomer" replay pump.csv --labels bearing,imbalance,cavitation,leak,cooling --json |
    python3 -c 'import json, sys; r = json.load(sys.stdin); assert r["frames"] > 17000 and r["micro_f1"] > 0.5, r'

step "Tests"
(($#)) || set -- "${tests[@]}"
"$bin/python" -m pytest --quiet -rfEs --durations 5 --basetemp "$work/tmp" "$@"
step Passed
