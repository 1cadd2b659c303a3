#!/usr/bin/env bash
# Build the package for aarch64 and armhf, and test it under qemu-user.
#
#   scripts/arm.sh [WORK]        WORK (default build/arm) keeps the sysroots between runs
#   FULL=1 scripts/arm.sh        also the long learning tests, which are slow under emulation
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

pip() { "$python" -m pip --quiet --disable-pip-version-check "$@"; }

# Build the source folder $2 and unpack its wheel into $3. The emulated interpreter drives the
# build, and calls the native cross compiler.
cross_build() {
    local arch=$1 compiler="${triplet[$1]}-gcc --sysroot=$work/$1/root"
    (
        cd "$2"
        CC=$compiler LDSHARED="$compiler -shared" "$work/$arch/python" -c \
            'from setuptools import build_meta; build_meta.build_wheel("dist")' >"$work/$arch/build.log" 2>&1
    ) || { tail -n 30 "$work/$arch/build.log"; exit 1; }
    "$python" -m zipfile --extract "$2"/dist/*.whl "$3"
    ls "$2/dist"
}

add_libraries() {
    local arch=$1 site=$work/$1/site no_wheel='^$'
    [[ $arch == arm64 ]] || no_wheel='^(numpy|msgpack|msgspec)'
    { printf '%s\n' Cython hypothesis pytest setuptools setuptools-scm; "$python" "$checkout/scripts/requirements.py"; } |
        grep -Ev "$no_wheel" |
        pip install --upgrade --target "$site" --requirement /dev/stdin --python-version 3.11 --only-binary :all: \
            --platform "manylinux2014_${machine[$arch]}" --platform "manylinux_2_28_${machine[$arch]}"
    if [[ ! -d $site/msgspec ]]; then
        mkdir -p "$work/$arch/msgspec"
        pip download --no-deps --no-binary msgspec --dest "$work/$arch" msgspec
        tar -xf "$work/$arch"/msgspec-*.tar.gz -C "$work/$arch/msgspec" --strip-components 1
        cross_build "$arch" "$work/$arch/msgspec" "$site"
    fi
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
    rm -rf "$work/$arch"/{source,package}
    cp -a "$work/source" "$work/$arch/source"
    cross_build $arch "$work/$arch/source" "$work/$arch/package"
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

step "Replay here, on arm64 and on armhf"
native -m agent simulate pump.csv --duration 120d --fault-every 10d
for runner in native "$work"/{arm64,armhf}/python; do
    "$runner" -m agent replay pump.csv --labels bearing,imbalance,cavitation,leak,cooling --json |
        native -c 'import json, sys; r = json.load(sys.stdin); print(r["frames"], "frames, micro F1", r["micro_f1"])
assert r["micro_f1"] > 0.5'
done

# Left out: the files that compare with an oracle, and those meant for the checked build.
mapfile -t tests < <(grep -LE '(import|from) (river|scipy|sklearn)|IHOMER_CHECKED' tests/learner/test_*.py)
[[ -n ${FULL-} ]] || tests+=(-k "test_base or resume or checkpoint or missing or unknown")
for arch in arm64 armhf; do
    step "The learners' tests on $arch"
    "$work/$arch/python" -m pytest -q --noconftest -p no:cacheprovider --durations 5 "${tests[@]}"
done
step Passed
