# shellcheck shell=bash
# Sourced by the scripts: installs what is missing on Debian 12 or Ubuntu 24.04, and builds.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/pcache
export PATH="$cache/venv/bin:$cache/tools/bin:$PATH"

say() { printf '\n==> %s\n' "$*" >&2; }
warn() { printf '\n*** WARNING: %s\n\n' "$*" >&2; }
die() {
  printf '%s: %s\n' "$0" "$*" >&2
  exit 1
}

# Prints the comment that opens the calling script, and exits with the given status.
usage() {
  sed -n '2,/^[^#]/s/^# \?//p' "$0" >&$(($1 == 0 ? 1 : 2))
  exit "$1"
}

# Not a pipe into `grep -q`, whose early exit can fail the pipeline.
is_packaged() {
  [[ $(apt-cache show "$1" 2>/dev/null) == Package:* ]]
}

install_debs() {
  if ! command -v dpkg-query >/dev/null; then
    warn "this is not Debian or Ubuntu; assuming that it has the equivalents of: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "no sudo here; as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "Installing ${missing[*]}"
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  "${apt[@]}" update || warn "some package lists could not be updated"
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2
}

install_build_tools() {
  install_debs g++ cmake ninja-build ccache mold pkg-config fuse3 ca-certificates libarchive-dev \
    libboost-dev libcli11-dev libcurl4-openssl-dev libfmt-dev libgrpc-dev libisal-dev libprotobuf-dev \
    libpugixml-dev librocksdb-dev libspdlog-dev libssl-dev libtomlplusplus-dev libxxhash-dev \
    libfabric-dev liburing-dev libzstd-dev nlohmann-json3-dev prometheus-cpp-dev protobuf-compiler
}

install_test_libraries() { install_debs libgtest-dev libgmock-dev; }

# install_python LIST [VENV] installs scripts/requirements/LIST.txt.
install_python() {
  local list=$root/scripts/requirements/$1.txt venv=${2:-$cache/venv}
  # An environment stops working when the Python that made it is removed.
  if ! "$venv/bin/python" -c 'import pip' 2>/dev/null; then
    install_debs python3 python3-venv
    python3 -m venv --clear "$venv"
  fi
  cmp -s "$list" "$venv/$1.installed" && return
  say "Installing the Python packages in ${list#"$root"/}"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$list"
  cp "$list" "$venv/$1.installed"
}

# install_program PROGRAM PACKAGE takes PROGRAM from conda-forge unless it is on PATH.
# Fails if that cannot be done.
install_program() {
  command -v "$1" >/dev/null && return
  local conda
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  # Other tools may be there already, and conda refuses to create an environment among them.
  mkdir -p "$cache/tools/conda-meta"
  touch "$cache/tools/conda-meta/history"
  say "Installing $2 from conda-forge"
  "$conda" install --yes --quiet --prefix "$cache/tools" --override-channels -c conda-forge "$2" >&2
}

# PyTorch has a Python of its own, of the same version: $cache/torch/bin/python. conda-forge's build
# for CPUs is a fraction of the size of PyPI's, but needs the C++ library that comes with it.
install_torch() {
  local list=$root/scripts/requirements/torch.txt conda version
  install_python build
  version=$("$cache/venv/bin/python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
  local mark=$cache/torch/torch-$version.installed
  cmp -s "$list" "$mark" && return
  rm -rf "$cache/torch"
  if conda=$(command -v micromamba || command -v mamba || command -v conda); then
    say "Installing PyTorch from conda-forge"
    local packages
    mapfile -t packages < <(sed -E 's/^torch==(.*)/pytorch=\1=cpu_generic*/' "$list")
    "$conda" create --yes --quiet --prefix "$cache/torch" --override-channels -c conda-forge \
      "python=$version" "${packages[@]}" >&2
  else
    warn "with no micromamba on PATH, PyTorch comes from PyPI, and takes several GB"
    install_python torch "$cache/torch"
  fi
  cp "$list" "$mark"
}

# SGLang and LMCache go beside that Python, for the tests that put $cache/serving on its path.
install_serving_engines() {
  local list=$root/scripts/requirements/serving.txt
  cmp -s "$list" "$cache/serving/installed" && return
  say "Installing the Python packages in ${list#"$root"/}"
  rm -rf "$cache/serving"
  "$cache/venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps --no-compile \
    --only-binary :all: --target "$cache/serving" --requirement "$list"
  cp "$list" "$cache/serving/installed"
}

install_s3_server() {
  install_program minio minio-server && return
  warn "MINIO IS NOT INSTALLED, so the tests will run against moto, which only imitates S3.
    Put minio or micromamba on PATH to test against the real server."
  install_python moto "$cache/moto"
  PATH=$PATH:$cache/moto/bin
}

# The S3 clients that the gateway is tested with, besides Python's.
install_s3_clients() {
  install_program rclone rclone || install_debs rclone
  [[ $(aws --version 2>/dev/null) == aws-cli/2.* ]] && return
  # The AWS CLI brings a Python, which must not come before ours on PATH.
  local conda
  if conda=$(command -v micromamba || command -v mamba || command -v conda); then
    say "Installing the AWS CLI from conda-forge"
    "$conda" create --yes --quiet --prefix "$cache/aws" --override-channels -c conda-forge awscli >&2
    mkdir -p "$cache/tools/bin"
    ln -sf "$cache/aws/bin/aws" "$cache/tools/bin/aws"
  else
    install_debs awscli
  fi
}

# install_from_npm PROGRAM NAME VERSION, unless PROGRAM is on PATH.
install_from_npm() {
  command -v "$1" >/dev/null && return
  command -v npm >/dev/null || install_debs nodejs npm
  say "Installing $2"
  npm install --loglevel=error --no-audit --no-fund --no-update-notifier --ignore-scripts \
    --prefix "$cache/$2" "$2@$3" >&2
  mkdir -p "$cache/tools/bin"
  ln -sf "$cache/$2/node_modules/.bin/$1" "$cache/tools/bin/$1"
}

install_azurite() { install_from_npm azurite-blob azurite 3.35.0; }

# unpack_program PROGRAM PACKAGE, unless PROGRAM is on PATH. Installing the distribution's package
# would also start a service.
unpack_program() {
  command -v "$1" >/dev/null && return
  say "Unpacking $1"
  local unpacked
  unpacked=$(mktemp -d)
  if (cd "$unpacked" && apt-get -qq download "$2" >&2); then
    dpkg-deb --extract "$unpacked"/*.deb "$unpacked"
    install -D -t "$cache/tools/bin" "$unpacked/usr/bin/$1"
  else
    install_debs "$2"
  fi
  rm -r "$unpacked"
}

install_etcd() {
  unpack_program etcd etcd-server
  unpack_program etcdctl etcd-client
}

install_kubernetes_tools() {
  local program
  for program in kube-apiserver:server kubectl:client helm:helm; do
    install_program "${program%:*}" "kubernetes-${program#*:}" ||
      die "the chart's tests need ${program%:*}: put it or micromamba on PATH"
  done
}

install_monitoring_tools() {
  # Later releases give promtool a package of its own.
  local package=promtool
  is_packaged promtool || package=prometheus
  unpack_program promtool "$package"
  command -v chromium chromium-browser google-chrome >/dev/null && return
  if is_packaged chromium; then
    install_debs chromium
  else
    warn "this distribution has no Chromium package; put one on PATH to test the web page"
  fi
}

# configure PRESET [OPTION...]. The options are defaults for a new build directory only, so that a
# developer's own settings last.
configure() {
  local preset=$1
  shift
  [[ -f $root/build/$preset/build.ninja ]] && return
  cmake -S "$root" --preset "$preset" --log-level=WARNING -DCMAKE_UNITY_BUILD=ON "$@" >/dev/null
}

configure_with_tests() {
  configure "$1"
  grep -q '^PCACHE_TESTS:BOOL=ON' "$root/build/$1/CMakeCache.txt" ||
    cmake -S "$root" --preset "$1" --log-level=WARNING -DPCACHE_TESTS=ON >/dev/null
}

# Adds the target pcache_python, after which build/PRESET/python holds the package.
configure_with_python() {
  install_debs python3-dev
  install_python build
  configure "$1"
  grep -qxF "PCACHE_PYTHON:FILEPATH=$cache/venv/bin/python" "$root/build/$1/CMakeCache.txt" ||
    cmake -S "$root" --preset "$1" --log-level=WARNING -DPCACHE_PYTHON="$cache/venv/bin/python" >/dev/null
}

# How many can run at once: one a core, with 2 GiB of memory each.
compilers() {
  local cores by_memory
  cores=$(nproc)
  by_memory=$(awk '/^MemTotal/ { print int($2 / 2097152) + 1 }' /proc/meminfo)
  echo $((cores < by_memory ? cores : by_memory))
}

# build PRESET [TARGET...]
build() {
  local preset=$1
  shift
  ninja -C "$root/build/$preset" -j "$(compilers)" "$@" >&2
}
