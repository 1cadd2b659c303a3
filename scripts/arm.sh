#!/usr/bin/env bash
# Build the package for aarch64 and armhf, and run the service and the learners under qemu-user.
#
#   scripts/arm.sh [WORK]        WORK (default build/arm) keeps sysroots and compiled code between runs
#   FULL=1 scripts/arm.sh        also a replay and the learners' tests, which are slow under emulation
#
# Nothing is installed on this machine, and it needs no binfmt handler.
set -euo pipefail
checkout=$(dirname "$(dirname "$(realpath "$0")")")
work=$(realpath -m "${1:-$checkout/build/arm}")
python=$(realpath -s "$(command -v "${PYTHON:-$checkout/.venv/bin/python}" || echo missing)")
export OPENBLAS_NUM_THREADS=1 CCACHE_DIR=$work/ccache

declare -A triplet=([arm64]=aarch64-linux-gnu [armhf]=arm-linux-gnueabihf)
declare -A emulator=([arm64]="qemu-aarch64-static -cpu cortex-a53" [armhf]="qemu-arm-static -cpu cortex-a7")
declare -A machine=([arm64]=aarch64 [armhf]=armv7l)

step() { printf '\n== %s (%d s)\n' "$1" "$SECONDS"; }
native() { PYTHONPATH=$checkout "$python" "$@"; }
pip() { "$python" -m pip --quiet --disable-pip-version-check "$@"; }

for tool in ccache mmdebstrap mosquitto rsync qemu-{aarch64,arm}-static {aarch64-linux-gnu,arm-linux-gnueabihf}-gcc; do
    PATH=$PATH:/usr/sbin command -v "$tool" >/dev/null || {
        echo "Missing $tool. Install with: sudo apt install ccache mmdebstrap mosquitto rsync qemu-user-static" \
            "gcc-aarch64-linux-gnu gcc-arm-linux-gnueabihf" >&2
        exit 1
    }
done
native -c 'import Cython, pytest, ihomer_lite.stages._runtime' 2>/dev/null || { echo "Run 'make test' first." >&2; exit 1; }

# Call the function $1 for both architectures at once.
on_both() {
    local arch jobs=() failed=0
    for arch in arm64 armhf; do
        "$1" $arch &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do wait "$job" || failed=1; done
    return $failed
}

# Debian bookworm, unpacked but not configured, and a `python` that runs its interpreter.
make_sysroot() {
    local arch=$1 root=$work/$1/root lib=$work/$1/root/usr/lib/${triplet[$1]}
    local packages=python3,libpython3-dev,libc6-dev,libstdc++6,tzdata
    # PyPI has none of these for 32-bit ARM.
    [[ $arch == arm64 ]] || packages+=,python3-numpy,python3-scipy,python3-msgpack
    rm -rf "${work:?}/$arch"
    mkdir -p "$work/$arch"
    mmdebstrap --quiet --variant=extract --architectures="$arch" --include="$packages" bookworm "$root"
    cat >"$work/$arch/python" <<END
#!/bin/sh
export PYTHONHOME=$root/usr PYTHONPATH=$work/$arch/package:$work/$arch/site:$root/usr/lib/python3/dist-packages
exec ${emulator[$arch]} -L $root -0 "\$0" -E LD_LIBRARY_PATH=$lib/blas:$lib/lapack $root/usr/bin/python3.11 "\$@"
END
    chmod +x "$work/$arch/python"
}

# Build the source folder $2 and unpack its wheel into $3. The emulated interpreter drives the
# build, and calls the native cross compiler.
cross_build() {
    local arch=$1 compiler="ccache ${triplet[$1]}-gcc --sysroot=$work/$1/root"
    (
        cd "$2"
        rm -rf dist build/lib.*
        CC=$compiler LDSHARED="$compiler -shared" "$work/$arch/python" -c \
            'from setuptools import build_meta; build_meta.build_wheel("dist")' >"$work/$arch/build.log" 2>&1
    ) || { tail -n 30 "$work/$arch/build.log"; exit 1; }
    "$python" -m zipfile --extract "$2"/dist/*.whl "$3"
    ls "$2/dist"
}

add_libraries() {
    local arch=$1 site=$work/$1/site no_wheel='^$' wanted
    [[ $arch == arm64 ]] || no_wheel='^(numpy|scipy|msgpack|msgspec)'
    wanted=$(printf '%s\n' hypothesis pytest scipy setuptools-scm; "$python" "$checkout/scripts/requirements.py" build modbus)
    [[ $wanted != "$(cat "$site/requirements.txt" 2>/dev/null)" ]] || return 0
    rm -rf "$site" "$work/$arch"/msgspec*
    grep -Ev "$no_wheel" <<<"$wanted" |
        pip install --target "$site" --requirement /dev/stdin --python-version 3.11 --only-binary :all: \
            --platform "manylinux2014_${machine[$arch]}" --platform "manylinux_2_28_${machine[$arch]}"
    if [[ ! -d $site/msgspec ]]; then
        mkdir "$work/$arch/msgspec"
        pip download --no-deps --no-binary msgspec --dest "$work/$arch" "$(grep ^msgspec <<<"$wanted")"
        tar -xf "$work/$arch"/msgspec-*.tar.gz -C "$work/$arch/msgspec" --strip-components 1
        cross_build "$arch" "$work/$arch/msgspec" "$site"
    fi
    echo "$wanted" >"$site/requirements.txt"
}

build() {
    local arch=$1
    [[ -x $work/$arch/python ]] || make_sysroot "$arch"
    add_libraries "$arch"
    # Headers newer than the C would have the emulated Cython translate it all again.
    find "$work/$arch/site/Cython" -name '*.px[di]' -exec touch --date 2000-01-01 {} +
    rm -rf "${work:?}/$arch"/{source,package}
    cp -a "$work/source" "$work/$arch/source"
    cross_build "$arch" "$work/$arch/source" "$work/$arch/package"
    "$python" -m compileall -q "$work/$arch/package" # as pip would; emulated, it is slow
}

write_checkpoints() { "$work/$1/python" "$checkout/scripts/exchange.py" write .; }
read_checkpoints() { "$work/$1/python" "$checkout/scripts/exchange.py" read .; }

replay() {
    "$work/$1/python" -m agent replay pump.csv --labels bearing,imbalance,cavitation,leak,cooling --json |
        native -c 'import json, sys; r = json.load(sys.stdin); print(r["frames"], "frames, micro F1", r["micro_f1"])
assert r["micro_f1"] > 0.5'
}

test_learners() {
    # Left out: the files that compare with an oracle, and those meant for the checked build.
    mapfile -t tests < <(grep -LE '(import|from) (river|scipy|sklearn)|IHOMER_CHECKED' tests/learner/test_*.py)
    "$work/$1/python" -m pytest -q --noconftest -p no:cacheprovider --durations 5 "${tests[@]}"
}

step "Translate the kernels to C"
mkdir -p "$work/source"
# Only a file whose content differs gets a new time, and is translated again.
rsync --recursive --checksum --delete --exclude=/.git --exclude-from="$checkout/.gitignore" "$checkout/" "$work/source"
(cd "$work/source" && "$python" setup.py --quiet --version >../translate.log)

step "Build for arm64 and armhf"
on_both build

# From here on the packages come from the wheels, since this folder holds only the tests.
rm -rf "$work/run"
mkdir "$work/run"
cp -a "$work"/source/{tests,pyproject.toml} "$work/run"
cd "$work/run"

step "The service, on each architecture and handed from one to the next"
IHOMER_PYTHONS=$work/arm64/python:$work/armhf/python native -m pytest -q --numprocesses 2 --dist worksteal \
    -p no:cacheprovider --basetemp "$work/run/tmp" --durations 5 tests/ops/test_architectures.py

step "Exchange checkpoints"
for action in write read; do
    native "$checkout/scripts/exchange.py" $action .
    on_both ${action}_checkpoints
done

if [[ -n ${FULL-} ]]; then
    step "Replay"
    native -m agent simulate pump.csv --duration 120d --fault-every 10d
    on_both replay
    step "The learners' tests"
    on_both test_learners
fi
step Passed
