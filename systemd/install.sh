#!/usr/bin/env bash
# Each release is a virtual environment of its own. The link `current` moves only once the new one
# is built and accepts the config, and moves back if the service then fails to start.
set -euo pipefail
umask 022

usage() {
    cat <<'END'
Usage: sudo systemd/install.sh [--root DIR] install [SOURCE]
       sudo systemd/install.sh [--root DIR] remove

install  Install or upgrade ihomer-edge as a systemd service, with all that its sources need. SOURCE is
         a checkout (by default this one), a wheel or a git+ URL.
remove   Remove the program and the unit. The config, the key and the state are kept.
--root   Work under DIR instead of /, and start or stop nothing.
END
}

fail() { echo "Error: $*" >&2; exit 1; }

here=$(dirname "$(realpath "$0")")
python=${PYTHON:-python3}
root=
# The running service manager. Under --root there is none, unless a test names one.
manager=systemctl
if [[ ${1-} == --root && -n ${2-} ]]; then
    root=$(realpath -m "$2")
    manager=${IHOMER_SYSTEMCTL:-true}
    shift 2
fi

opt=$root/opt/ihomer
etc=$root/etc/ihomer
unit=$root/etc/systemd/system/ihomer.service
command=$root/usr/local/bin/ihomer
accounts=$root/etc/sysusers.d/ihomer.conf

# Write standard input to a file with the given mode, whole or not at all.
put() {
    install -D -m "$1" /dev/stdin "$2.new"
    sync "$2.new"
    mv "$2.new" "$2"
}

build_release() {
    local source=$1
    if [[ -d $source ]]; then
        # Build from a copy, which leaves no root-owned files in the checkout and takes no stale ones.
        mkdir "$release/source"
        tar -C "$source" --exclude='./.*' --exclude=./build --exclude='*.so' --exclude='*.egg-info' -c . |
            tar -C "$release/source" -x
        source=$release/source
    fi
    echo "Building the new release. On a Pi this takes several minutes."
    "$python" -m venv "$release"
    # By way of a wheel, which takes an extra whatever the source was. The newest NumPy may have no
    # wheel for a 32-bit Pi yet, and would take hours to compile.
    local pip=("$release/bin/python" -m pip --quiet --disable-pip-version-check --no-cache-dir)
    "${pip[@]}" wheel --no-deps --wheel-dir "$release/wheel" "$source"
    "${pip[@]}" install --prefer-binary "$(realpath "$release"/wheel/*.whl)[modbus]"
    rm -rf "$release/source" "$release/wheel"
    cp "$here/ihomer.service" "$release/"
    sync -f "$release"
}

first_config() {
    # Two agents with one name would push each other off the broker, and every Pi starts as "raspberrypi".
    local name
    name=$(uname -n | tr -cd 'A-Za-z0-9_-' | cut -c -32)-$(random_hex 2)
    cat <<END
# After a change: ihomer config check /etc/ihomer/ihomer.toml && sudo systemctl restart ihomer
device = "$name"

[mqtt]
host = "127.0.0.1"

# \`ihomer probe /dev/ttyUSB0\` prints a section like this one for your board.
# [assets.pump1]
# channels = ["temp", "vib"]
# labels = ["bearing", "leak"]
# source = { serial = "/dev/ttyUSB0", baud = 115200 }
END
}

random_hex() { "$python" -c "import secrets; print(secrets.token_hex($1))"; }

set_up_device() {
    put 644 "$accounts" <"$here/ihomer.sysusers"
    systemd-sysusers --root="${root:-/}" ihomer.conf
    [[ -e $etc/ihomer.toml ]] || first_config | put 644 "$etc/ihomer.toml"
    [[ -s $etc/command.key ]] || random_hex 32 | put 600 "$etc/command.key"
}

switch_to() {
    put 644 "$unit" <"$1/ihomer.service"
    ln -sfn "releases/${1##*/}" "$opt/next"
    mv -T "$opt/next" "$opt/current"
    "$manager" daemon-reload
}

# Runs however the script ends, a dropped SSH session included.
undo_unfinished() {
    set +e
    trap '' HUP INT TERM PIPE
    if [[ $(realpath "$opt/current") == "$release" ]]; then
        if [[ -n $previous ]]; then
            switch_to "$previous"
            [[ $was_stopped ]] || "$manager" restart ihomer
        else
            remove_program
        fi
    fi
    rm -rf "$release"
    echo "The install failed.${previous:+ The previous release is still in place.}" >&2
}

start_service() {
    # With Type=notify, restart returns once the agent is ready. The pause catches one that dies just after.
    "$manager" restart ihomer || return
    [[ -n $root ]] || sleep 3
    "$manager" is-active --quiet ihomer
}

install_program() {
    local source=${1:-$(dirname "$here")}
    [[ $source == *.whl ]] || bash "$here/../scripts/check-tools.sh" "$python"
    mkdir -p "$opt/releases" "$(dirname "$command")"
    exec 9<"$opt"
    flock -n 9 || fail "another install is running"

    previous=$(realpath -qe "$opt/current" || true)
    was_stopped=
    [[ ! -L $command || $("$manager" is-active ihomer) != inactive ]] || was_stopped=yes
    release=$(realpath "$(mktemp -d "$opt/releases/$(date -u +%Y%m%d)-XXXX")")
    trap undo_unfinished EXIT
    chmod 755 "$release"

    build_release "$source"
    set_up_device
    "$release/bin/ihomer" config check "$etc/ihomer.toml" || fail "the new release refuses the config"
    switch_to "$release"
    [[ -L $command ]] || systemctl --root="${root:-/}" --quiet enable ihomer
    ln -sfn ../../../opt/ihomer/current/bin/ihomer "$command"
    [[ $was_stopped ]] || start_service || fail "the service did not start; see: journalctl -u ihomer"
    trap - EXIT
    find "$opt/releases" -mindepth 1 -maxdepth 1 ! -name "${release##*/}" -exec rm -rf {} +

    cat <<END

Installed: $("$command" --version)${was_stopped:+. The service was stopped, and stays so.}
Config:    $etc/ihomer.toml
Log:       journalctl -u ihomer -f

Commands and remote config must be signed with this device's key. On the operator's machine, run:
    (umask 077; ssh ${SUDO_USER:-USER}@$(uname -n) sudo cat $etc/command.key > command.key)
and give that file to ihomer commands as --command-key-file.
END
}

remove_program() {
    if [[ -e $unit ]]; then
        "$manager" stop ihomer
        systemctl --root="${root:-/}" --quiet disable ihomer
    fi
    rm -rf "$opt" "$unit" "$command" "$accounts"
    "$manager" daemon-reload
}

case ${1-}:$# in
    install:[12] | remove:1) ;;
    -h:1 | --help:1) usage; exit ;;
    *) usage >&2; exit 2 ;;
esac
[[ -n $root || $EUID == 0 ]] || fail "run this with sudo"
[[ -n $root || -d /run/systemd/system ]] || fail "systemd is not running on this machine"

if [[ $1 == install ]]; then
    install_program "${2-}"
else
    remove_program
    echo "Removed. Kept: $etc, $root/var/lib/ihomer and the user ihomer."
fi
