#!/bin/sh
# Installs the programs that the Metal checks need and pip cannot provide, or names them.
# usage: requirements.sh [FOLDER_FOR_ACTIONLINT]
set -eu

packages="clang-19 lld-19 llvm-19 libclang-rt-19-dev libboost-context-dev qemu-user g++-aarch64-linux-gnu"
# As old as those of Xcode 15.0.
packages="$packages clang-15 libc++-16-dev"

if [ "$(uname -sm)" != "Linux x86_64" ] || ! command -v dpkg-query >/dev/null; then
  echo "The Metal checks run on x86-64 Debian or Ubuntu. On a Mac, 'make test' runs Metal itself." >&2
  exit 1
fi

missing=""
for package in $packages; do
  dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done

if [ -n "$missing" ]; then
  if [ "$(id -u)" != 0 ]; then
    echo "The Metal checks need: sudo apt-get install$missing" >&2
    exit 1
  fi
  echo "Installing$missing"
  apt-get update -qq
  # shellcheck disable=SC2086
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing >/dev/null
fi

if [ $# -gt 0 ] && ! command -v actionlint >/dev/null && [ ! -x "$1/bin/actionlint" ]; then
  if ! command -v micromamba >/dev/null; then
    echo "The Metal checks need actionlint on the PATH (https://github.com/rhysd/actionlint)," >&2
    echo "or micromamba to install it with." >&2
    exit 1
  fi
  micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge actionlint
fi
