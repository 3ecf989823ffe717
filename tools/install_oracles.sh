#!/usr/bin/env bash
# Installs the outside tools that the tests compare with, on Debian 12 or later. Needs root.
# None of them is needed to emit or run a kernel.
set -euo pipefail
oracles="$(cd "$(dirname "$0")/.." && pwd)/.oracles"
export DEBIAN_FRONTEND=noninteractive

packages=(llvm-22 llvm-22-dev clang-22 lld-22 qemu-user gcc g++ make git gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
installed=$(dpkg-query --show --showformat='${db:Status-Status}\n' "${packages[@]}" 2>/dev/null | grep -cx installed || true)
if [ "$installed" -ne "${#packages[@]}" ]; then
    # An unrelated source that is out of reach must not stop us; the install fails if ours is.
    apt-get update -qq || true
    apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=600 "${packages[@]}"
fi

[ -x "$oracles/bin/qemu-hexagon-10" ] && exit 0

# QEMU 10 is in the backports suite. It is unpacked, not installed, and apt keeps its lists in a
# scratch folder, so the machine's own QEMU and sources stay as they are.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
mkdir -p "$scratch/lists/partial" "$scratch/parts" "$oracles/bin"
codename=$(. /etc/os-release && echo "$VERSION_CODENAME")
mirror=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
    awk -v suite="$codename" '$1 == suite && !found { print $2; found = 1 }')
[ -n "$mirror" ] || { echo "apt has no source for $codename" >&2; exit 1; }
suite=$codename
[ "$codename" = bookworm ] && suite=bookworm-backports
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$scratch/sources.list"
private=(-qq -o "Dir::Etc::SourceList=$scratch/sources.list" -o "Dir::Etc::SourceParts=$scratch/parts"
    -o "Dir::State::Lists=$scratch/lists" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=)
cd "$scratch"
apt-get "${private[@]}" update
apt-get "${private[@]}" -o APT::Sandbox::User=root download "qemu-user/$suite"
dpkg-deb --extract qemu-user_*.deb unpacked
unpacked/usr/bin/qemu-hexagon --version | grep 'version 10\.'
install unpacked/usr/bin/qemu-hexagon "$oracles/bin/qemu-hexagon-10"
