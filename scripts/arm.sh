#!/usr/bin/env bash
# Build the package for aarch64 and armhf, and test it under qemu-user.
#
#   scripts/arm.sh [WORK]        WORK (default build/arm) keeps the sysroots between runs
#
# Nothing is installed on this machine, and it needs no binfmt handler.
set -euo pipefail
checkout=$(dirname "$(dirname "$(realpath "$0")")")
work=$(realpath -m "${1:-$checkout/build/arm}")
python=$(realpath -s "$(command -v "${PYTHON:-$checkout/.venv/bin/python}" || echo missing)")
export OPENBLAS_NUM_THREADS=1

declare -A triplet=([arm64]=aarch64-linux-gnu [armhf]=arm-linux-gnueabihf)
declare -A emulator=([arm64]="qemu-aarch64 -cpu cortex-a53" [armhf]="qemu-arm -cpu cortex-a7")
declare -A machine=([arm64]=aarch64 [armhf]=armv7l)

step() { printf '\n== %s (%d s)\n' "$1" "$SECONDS"; }

for tool in mmdebstrap qemu-aarch64 qemu-arm aarch64-linux-gnu-gcc arm-linux-gnueabihf-gcc; do
    command -v "$tool" >/dev/null || {
        echo "Missing $tool. Install with: sudo apt install mmdebstrap qemu-user gcc-aarch64-linux-gnu gcc-arm-linux-gnueabihf" >&2
        exit 1
    }
done
native() { PYTHONPATH=$checkout "$python" "$@"; }
native -c 'import Cython, ihomer_lite.stages._runtime' 2>/dev/null || { echo "Run 'make build' first." >&2; exit 1; }

# Debian bookworm, unpacked but not configured, and a `python` that runs its interpreter.
make_sysroot() {
    local arch=$1 root=$work/$1/root lib=$work/$1/root/usr/lib/${triplet[$1]}
    local packages=python3,libpython3-dev,libc6-dev,libstdc++6,tzdata
    # PyPI has neither of these for 32-bit ARM.
    [[ $arch == arm64 ]] || packages+=,python3-numpy,python3-msgpack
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

add_libraries() {
    local arch=$1
    {
        printf '%s\n' Cython hypothesis pytest setuptools
        [[ $arch == armhf ]] || "$python" "$checkout/scripts/requirements.py"
    } | "$python" -m pip install --quiet --disable-pip-version-check --upgrade --target "$work/$arch/site" \
        --python-version 3.11 --only-binary :all: --requirement /dev/stdin \
        --platform "manylinux2014_${machine[$arch]}" --platform "manylinux_2_28_${machine[$arch]}"
}

# The emulated interpreter drives the build, and calls the native cross compiler.
build() {
    local arch=$1 compiler="${triplet[$1]}-gcc --sysroot=$work/$1/root"
    rm -rf "$work/$arch"/{source,package}
    cp -a "$work/source" "$work/$arch/source"
    (
        cd "$work/$arch/source"
        CC=$compiler LDSHARED="$compiler -shared" "../python" -c \
            'from setuptools import build_meta; build_meta.build_wheel("dist")' >../build.log 2>&1
    ) || { tail -n 30 "$work/$arch/build.log"; exit 1; }
    "$python" -m zipfile --extract "$work/$arch"/source/dist/*.whl "$work/$arch/package"
    ls "$work/$arch"/source/dist
}

step "Translate the kernels to C"
rm -rf "$work"/{source,run}
mkdir -p "$work"/{source,run}
git -C "$checkout" ls-files -z | tar -C "$checkout" --null -T - -c | tar -C "$work/source" -x
(cd "$work/source" && "$python" setup.py --quiet --version >../translate.log)

for arch in arm64 armhf; do
    step "Build for $arch"
    [[ -x $work/$arch/python ]] || make_sysroot $arch
    add_libraries $arch
    build $arch
done

# From here on the packages come from the wheels, since this folder holds only the tests.
cp -a "$work"/source/{tests,pyproject.toml} "$work/run"
cd "$work/run"

step "Exchange checkpoints"
for action in write read; do
    for runner in native "$work"/{arm64,armhf}/python; do
        "$runner" "$checkout/scripts/exchange.py" $action .
    done
done

step "Replay on aarch64"
native -m agent simulate pump.csv --duration 120d --fault-every 10d
for runner in native "$work/arm64/python"; do
    "$runner" -m agent replay pump.csv --labels bearing,imbalance,cavitation,leak,cooling --json |
        native -c 'import json, sys; r = json.load(sys.stdin); print(r["frames"], "frames, micro F1", r["micro_f1"])
assert r["micro_f1"] > 0.5'
done

# Left out: the files that compare with an oracle, or that make a build of their own.
mapfile -t tests < <(grep -LE '^(import|from) (river|scipy|sklearn)|IHOMER_CHECKED' tests/learner/test_*.py)
for arch in arm64 armhf; do
    step "The learners' tests on $arch"
    "$work/$arch/python" -m pytest -q --noconftest -p no:cacheprovider "${tests[@]}"
done
step Passed
