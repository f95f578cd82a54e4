# shellcheck shell=bash
# What the scripts share. Sourcing it changes to the root of the checkout.

set -euo pipefail
shopt -s inherit_errexit

cd -P "$(dirname "${BASH_SOURCE[0]}")/.." || exit
readonly cache_home=${XDG_CACHE_HOME:-$HOME/.cache}

# With paths relative to the checkout, one clone's objects serve the next.
export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=true

say() { printf '\n==> %s\n' "$*" >&2; }
has() { command -v "$1" >/dev/null; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 2
}

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^$/s/^# \?//p' "scripts/${0##*/}"; }

# One job per CPU, as far as each has the 1.5 GiB that a large file takes to compile.
job_count() {
  local memory_bytes limit_bytes count
  memory_bytes=$(($(awk '/^MemAvailable:/ {print $2}' /proc/meminfo) * 1024))
  # A container sees the memory of the whole machine in /proc.
  for limit_file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    limit_bytes=$(cat "$limit_file" 2>/dev/null) || continue
    if [[ $limit_bytes =~ ^[0-9]+$ ]] && ((limit_bytes < memory_bytes)); then memory_bytes=$limit_bytes; fi
  done
  count=$((memory_bytes / (1536 * 1024 * 1024)))
  if ((count > $(nproc))); then count=$(nproc); fi
  echo "${LENS_JOBS:-$((count > 0 ? count : 1))}"
}

# install_packages PACKAGE... installs those that are missing.
install_packages() {
  local package missing=() as_root=()
  for package; do
    dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null | grep -x installed >/dev/null ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    has sudo || die "packages are missing and there is no sudo. Run as root: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "Installing ${missing[*]}"
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  # One unreachable third-party source fails the update, but rarely the installation.
  "${apt[@]}" update >&2 || true
  "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >&2 ||
    die "could not install the missing packages. Run as root: apt-get install ${missing[*]}"
}

# packages_of GROUP... prints groups of scripts/packages.txt.
packages_of() {
  awk -v groups=" $* " 'index(groups, " " $1 " ") {for (i = 2; i <= NF; i++) print $i}' scripts/packages.txt | sort -u
}

# require_packages GROUP...
require_packages() {
  local packages
  mapfile -t packages < <(packages_of "$@")
  if has apt-get; then
    install_packages "${packages[@]}"
  else
    say "This system has no apt. If the next step fails, install its equivalents of these Debian packages:"
    echo "${packages[*]}" >&2
  fi
}

# Ubuntu 22.04 defaults to g++ 11, and has 12 beside it.
choose_compiler() {
  if [[ -z ${CXX:-} ]] && has apt-get && (($(g++ -dumpversion | cut -d. -f1) < 12)); then
    install_packages g++-12
    export CC=gcc-12 CXX=g++-12
  fi
}

build_folder() {
  case $1 in
    default | ci) echo build ;;
    *) echo "build-$1" ;;
  esac
}

# configure PRESET FOLDER [CMAKE_OPTION...]
configure() {
  local preset=$1 folder=$2 launcher='' root=''
  shift 2
  case $preset in
    aarch64) require_packages aarch64 && root=$(scripts/aarch64-sysroot) ;;
    portable) root=$(scripts/portable-environment) ;;
  esac
  has cmake || die "cmake 3.22 or newer is needed"
  choose_compiler
  if has ccache; then launcher=ccache; fi
  # CMake refuses a cache that was made for another generator, or before the checkout was moved.
  if ! grep -qsx 'CMAKE_GENERATOR:INTERNAL=Ninja' "$folder/CMakeCache.txt" ||
    ! grep -qsxF "CMAKE_HOME_DIRECTORY:INTERNAL=$PWD" "$folder/CMakeCache.txt"; then
    rm -rf "$folder/CMakeCache.txt" "$folder/CMakeFiles"
  fi
  cmake --preset "$preset" -B "$folder" --log-level=WARNING ${root:+"-DLENS_ROOT=$root"} \
    -DCMAKE_C_COMPILER_LAUNCHER="$launcher" -DCMAKE_CXX_COMPILER_LAUNCHER="$launcher" "$@" >/dev/null
}

# [targets="TARGET..."] build PRESET [CMAKE_OPTION...]
build() {
  local preset=$1 folder chosen
  read -ra chosen <<<"${targets:-all}"
  shift
  folder=$(build_folder "$preset")
  say "Building in $folder/"
  configure "$preset" "$folder" "$@"
  cmake --build "$folder" --parallel "$(job_count)" --target "${chosen[@]}"
}

# pip_as_built FOLDER PIP ARGUMENT... runs pip so that it compiles lens just as FOLDER was, and finds all in ccache.
# The sources must be below CCACHE_BASEDIR.
pip_as_built() {
  local folder=$1 options
  shift
  options=$(sed -nE 's/^(CMAKE_(C|CXX)_COMPILER(_LAUNCHER)?|LENS_WARNINGS_AS_ERRORS):[A-Z]+=(.+)/\1=\4/p' \
    "$folder/CMakeCache.txt" | paste -sd';')
  # ccache hashes the relative paths from the build folder, and LC_CTYPE, which Python sets where it finds none.
  SKBUILD_CMAKE_DEFINE=$options SKBUILD_BUILD_DIR=build-wheel PYTHONCOERCECLOCALE=0 \
    CMAKE_BUILD_PARALLEL_LEVEL=$(job_count) "$@"
}

hash_of() { cat "$@" | sha256sum | cut -c1-16; }

# Prints the folder with the programs of scripts/requirements.txt, which it installs on first use.
python_tools() {
  local venv
  venv=$cache_home/lens-tools/$(hash_of scripts/requirements.txt)
  if [[ ! -e $venv/complete || ! -x $venv/bin/python ]]; then
    require_packages python
    say "Installing the Python tools into $venv"
    python3 -m venv --clear "$venv" >&2 &&
      "$venv/bin/pip" install --quiet --requirement scripts/requirements.txt >&2 &&
      touch "$venv/complete" || return
  fi
  echo "$venv/bin"
}

# install_with_conda MANAGER PREFIX SPEC...
install_with_conda() {
  local arguments=(--yes --quiet --prefix "$2" --override-channels --channel conda-forge "${@:3}")
  if [[ -d $2/conda-meta ]]; then
    # Installed packages change only if a new one cannot be added otherwise.
    "$1" install --freeze-installed "${arguments[@]}" || "$1" install "${arguments[@]}"
  else
    "$1" create "${arguments[@]}"
  fi
}

# install_specs PREFIX SPEC... installs packages of conda-forge.
install_specs() {
  local manager tools
  manager=$(type -P micromamba mamba conda | head -1) || true
  if [[ $manager ]]; then
    install_with_conda "$manager" "$@" >&2
  else
    tools=$(python_tools) && "$tools/python" scripts/conda_install.py "$@" >&2
  fi || die "could not install into $1 from conda-forge. Check the network and the free space;" \
    "if none of micromamba, mamba and conda is on PATH, install one and try again"
}
