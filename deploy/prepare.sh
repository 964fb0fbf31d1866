# shellcheck shell=bash
# What deploy/demo, deploy/test and deploy/bench share: becoming root and installing things.

set -euo pipefail
umask 022

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Slurm's account and the jobs' users run from here, so it cannot be under root's home.
prefix=/opt/stager-tools
# shellcheck disable=SC2034 # The scripts that source this use it.
sandbox_packages=(slurmctld slurmd slurm-client munge lua-posix redis-server python3-venv)
# shellcheck disable=SC2034
grid_packages=(xrootd-server xrootd-server-plugins xrootd-plugins xrootd-scitokens-plugins xrootd-client openssl gcc libc6-dev)

become_root() {
  if [ "$(id -u)" != 0 ]; then
    echo "This needs root; running it with sudo."
    exec sudo env PATH="$PATH:/usr/sbin:/sbin" STAGER_TEST_S3="${STAGER_TEST_S3:-}" bash "$0" "$@"
  fi
}

missing_packages() {
  for package in "$@"; do
    [ "$(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || echo "$package"
  done
}

announce() { # WHAT-ELSE PACKAGE...
  local missing
  missing=$(missing_packages "${@:2}" | xargs)
  echo "This will install:"
  echo "  - with apt-get: ${missing:-nothing, as all is there}"
  echo "  - $1"
}

install_packages() {
  local missing
  mapfile -t missing < <(missing_packages "$@")
  [ ${#missing[@]} -gt 0 ] || return 0
  (
    # Stager's scripts start their own servers, so keep the packages from starting the system's.
    if [ ! -e /usr/sbin/policy-rc.d ]; then
      trap 'rm -f /usr/sbin/policy-rc.d' EXIT
      printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
      chmod 755 /usr/sbin/policy-rc.d
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
  )
  if [ -d /run/systemd/system ]; then
    for package in "${missing[@]}"; do
      case $package in slurmctld | slurmd | munge | redis-server) systemctl disable --quiet "$package" ;; esac
    done
  fi
}

make_environment() { # NAME
  if ! /usr/bin/python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "Stager needs Python 3.11 and Slurm 22.05: use Debian 12, Ubuntu 24.04 or later." >&2
    exit 1
  fi
  [ -x "$prefix/$1/bin/pip" ] || /usr/bin/python3 -m venv "$prefix/$1"
}

install_stager() { # NAME
  local copy
  make_environment "$1"
  # Built from a copy, so that root leaves no files in the checkout.
  copy=$(mktemp -d)
  cp -r "$checkout"/{stager,slurm-plugins,policies,setup.cfg,pyproject.toml,README.md} "$copy"
  "$prefix/$1/bin/pip" install --quiet "$copy"
  rm -rf "$copy"
}

install_grid_servers() {
  echo "Installing a Rucio server from PyPI and MinIO from conda-forge, in $prefix"
  # The server's package and the client's overlap, so it has an environment of its own.
  make_environment rucio
  "$prefix/rucio/bin/pip" install --quiet 'rucio==41.5.*' 'gunicorn==27.*'
  if [ -z "${STAGER_TEST_S3:-}" ] && [ ! -x "$prefix/s3/bin/minio" ]; then
    if ! command -v micromamba >/dev/null; then
      echo "MinIO comes from conda-forge: install micromamba, or set STAGER_TEST_S3 to a minio program." >&2
      exit 1
    fi
    micromamba create --yes --quiet --prefix "$prefix/s3" -c conda-forge minio-server
  fi
}
