#!/usr/bin/env bash
set -euo pipefail

usage() {
  cat <<'END'
Usage: scripts/tools.sh [TOOL...]

Makes the tools available in one directory, and prints that directory:

  export KUBEBUILDER_ASSETS=$(scripts/tools.sh)

Default tools: etcd kube-apiserver kube-controller-manager kubectl helm
Other tools:   helm3 etcd-3.4 etcd-3.5 prometheus promtool shellcheck actionlint

Each tool comes from the first of these that has it:
  1. $KUBEBUILDER_ASSETS or PATH, if the version fits the name (helm is Helm 4)
  2. conda-forge, with micromamba, mamba or conda; for etcd-3.5 and Prometheus 3, Debian, with apt-get
  3. its makers' release, verified against its SHA-256 checksum
  4. for Kubernetes, its Go module, if Go is there; this takes about ten minutes on two cores

WATCHKEEPER_TOOLS_DIR           where to install (default: ~/.cache/watchkeeper)
WATCHKEEPER_KUBERNETES_VERSION  a supported minor, 1.31 to 1.37, or any release, such as 1.33.2 (default: 1.34)
WATCHKEEPER_TOOLS_MIRROR        fetch https://HOST/PATH as MIRROR/HOST/PATH
END
}

say() { echo "tools.sh: $*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }

root=${WATCHKEEPER_TOOLS_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/watchkeeper}
case $root in /*) ;; *) root=$PWD/$root ;; esac
root=${root%/}

wanted_kubernetes=${WATCHKEEPER_KUBERNETES_VERSION:-}
# A directory that an earlier run printed stands for its Kubernetes version.
case ${KUBEBUILDER_ASSETS:-} in
  "$root"/kubernetes-*) inherited_kubernetes=${KUBEBUILDER_ASSETS#"$root"/kubernetes-} ;;
  *) inherited_kubernetes= ;;
esac
kubernetes=${wanted_kubernetes:-${inherited_kubernetes:-1.34}}
kubernetes=${kubernetes#v}
kubernetes=${kubernetes%/}
for pinned in 1.31.4 1.32.3 1.33.4 1.34.3 1.35.12 1.36.8 1.37.2; do
  [ "$kubernetes" != "${pinned%.*}" ] || kubernetes=$pinned
done
[[ $kubernetes =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]] ||
  die "WATCHKEEPER_KUBERNETES_VERSION must be one of 1.31 to 1.37, or look like 1.34.3, not '$kubernetes'"

# Sets, for tool $1: its program's own name, the pinned version, the conda-forge package, and the version prefix
# that a copy found on this machine must have.
describe() {
  program=$1 series=
  case $1 in
    kube-apiserver | kube-controller-manager)
      version=$kubernetes package=kubernetes-server
      [ -z "$wanted_kubernetes" ] || series=${kubernetes%.*}
      ;;
    kubectl) version=$kubernetes package=kubernetes-client ;;
    helm) version=4.2.0 package=kubernetes-helm series=4 ;;
    helm3) program=helm version=3.19.0 package=kubernetes-helm series=3 ;;
    etcd) version=3.4.16 package=etcd ;;
    etcd-3.4) program=etcd version=3.4.16 package=etcd series=3.4 ;;
    etcd-3.5) program=etcd version=3.5.16 package='' series=3.5 ;;
    prometheus | promtool) version=3.5.3 package='' series=3 ;;
    shellcheck) version=0.11.0 package=shellcheck ;;
    actionlint) version=1.7.12 package=actionlint ;;
    *) die "unknown tool '$1'; see scripts/tools.sh --help" ;;
  esac
}

# Whether the executable $1 runs here and is of the wanted series.
fits() {
  local output number='([0-9]+\.[0-9]+\.[0-9]+)'
  [ -f "$1" ] && [ -x "$1" ] || return 1
  [ -n "$series" ] || return 0
  case $program in
    helm) output=$("$1" version --short 2>/dev/null </dev/null) || return 1 ;;
    *) output=$("$1" --version 2>/dev/null </dev/null) || return 1 ;;
  esac
  [[ $output =~ $number ]] && [[ ${BASH_REMATCH[1]} == "$series".* ]]
}

find_on_machine() {
  local directories directory name
  IFS=: read -r -a directories <<<"${KUBEBUILDER_ASSETS:-}:$PATH"
  for directory in "${directories[@]}"; do
    [ -d "$directory" ] || continue
    case $directory in /*) ;; *) directory=$PWD/$directory ;; esac
    # Following our own links would make a link point at itself.
    if [ "$directory" -ef "$bin" ]; then continue; fi
    case $directory in "$root"/kubernetes-*) continue ;; esac
    for name in "$tool" "$program"; do
      if fits "$directory/$name"; then
        found=$directory/$name
        return 0
      fi
      [ "$tool" != "$program" ] || break
    done
  done
  return 1
}

# The routes below run as conditions, where `set -e` is off, so each step passes its own failure on.
# Each leaves the program in $stage/bin.

from_conda() {
  local conda
  [ -n "$package" ] || return 1
  for conda in micromamba mamba conda; do
    have "$conda" || continue
    say "installing $package $version from conda-forge with $conda"
    "$conda" create --yes --quiet --prefix "$stage/env" --override-channels --channel conda-forge \
      "$package==$version" >&2 </dev/null || return 1
    ln -s env/bin "$stage/bin"
    return
  done
  return 1
}

from_debian() {
  local keyring=/usr/share/keyrings/debian-archive-keyring.gpg apt=$stage/apt codename mirror deb suite
  have apt-get && have dpkg-deb && [ -r "$keyring" ] || return 1
  grep -qx ID=debian /etc/os-release || return 1
  codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  case $tool in
    etcd-3.5) deb=etcd-server suite=trixie ;;
    prometheus | promtool) deb=$tool suite=forky ;;
    *) return 1 ;;
  esac
  # shellcheck disable=SC2016 # apt-get expands these
  mirror=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
    awk -v suite="$codename" '!seen && ($1 == suite || $1 == "stable") { print $2; seen = 1 }')
  [ -n "$mirror" ] || return 1

  say "installing $deb from Debian $suite"
  mkdir -p "$apt/lists/partial" "$apt/cache" "$apt/empty" || return 1
  : >"$apt/status"
  echo "deb [signed-by=$keyring target=Packages] $mirror $suite main" >"$apt/sources.list"
  # The system's hooks would clean and refresh the system's own caches.
  cat >"$apt/apt.conf" <<END
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Default-Release;
Dir::Etc::SourceList "$apt/sources.list";
Dir::Etc::SourceParts "$apt/empty";
Dir::State "$apt";
Dir::State::Lists "$apt/lists";
Dir::State::status "$apt/status";
Dir::Cache "$apt/cache";
Acquire::AllowInsecureRepositories "false";
APT::Get::AllowUnauthenticated "false";
END
  (cd "$apt" && apt-get -qq -c apt.conf update && apt-get -qq -c apt.conf download "$deb") >&2 || return 1
  dpkg-deb -x "$apt/$deb"_*.deb "$apt/files" || return 1
  mkdir "$stage/bin" && mv "$apt/files/usr/bin/$program" "$stage/bin/" && rm -rf "$apt"
}

# Downloads https://$1 to the file $2.
fetch() {
  local url=https://$1
  [ -z "${WATCHKEEPER_TOOLS_MIRROR:-}" ] || url=${WATCHKEEPER_TOOLS_MIRROR%/}/$1
  if have curl; then
    curl --fail --silent --show-error --location --retry 2 --connect-timeout 20 --output "$2" "$url" && return
  elif have wget; then
    wget --quiet --tries 3 --timeout 20 --output-document "$2" "$url" && return
  else
    die "downloading $tool needs curl or wget"
  fi
  say "could not download $url"
  return 1
}

sha256() {
  if have sha256sum; then sha256sum; else shasum -a 256; fi <"$1" | awk '{ print $1 }'
}

from_release() {
  local os arch cpu base file sums='' expected actual release=$version download=$stage/download unpacked
  case $(uname -s) in
    Linux) os=linux ;;
    Darwin) os=darwin ;;
    *) die "no release of $tool for $(uname -s); put it on PATH" ;;
  esac
  case $(uname -m) in
    x86_64 | amd64) arch=amd64 cpu=x86_64 ;;
    aarch64 | arm64) arch=arm64 cpu=aarch64 ;;
    *) die "no release of $tool for $(uname -m); put it on PATH" ;;
  esac

  case $program in
    kube*)
      if [ "$os" != linux ] && [ "$program" != kubectl ]; then
        say "Kubernetes releases $tool for Linux only"
        return 1
      fi
      base=dl.k8s.io/release/v$release/bin/$os/$arch file=$program sums=$program.sha256
      ;;
    helm)
      base=get.helm.sh file=helm-v$release-$os-$arch.tar.gz
      sums=$file.sha256sum
      ;;
    etcd)
      # Any series will do for plain `etcd`, and 3.4 does not run on Arm.
      [ "$tool" != etcd ] || release=3.5.16
      base=github.com/etcd-io/etcd/releases/download/v$release sums=SHA256SUMS
      file=etcd-v$release-$os-$arch.tar.gz
      [ "$os" = linux ] || file=${file%.tar.gz}.zip
      ;;
    prom*)
      base=github.com/prometheus/prometheus/releases/download/v$release
      file=prometheus-$release.$os-$arch.tar.gz sums=sha256sums.txt
      ;;
    actionlint)
      base=github.com/rhysd/actionlint/releases/download/v$release
      file=actionlint_${release}_${os}_$arch.tar.gz sums=actionlint_${release}_checksums.txt
      ;;
    shellcheck)
      base=github.com/koalaman/shellcheck/releases/download/v$release file=shellcheck-v$release.$os.$cpu.tar.xz
      # ShellCheck's releases come with no checksum file.
      case $os.$cpu in
        linux.x86_64) expected=8c3be12b05d5c177a04c29e3c78ce89ac86f1595681cab149b65b97c4e227198 ;;
        linux.aarch64) expected=12b331c1d2db6b9eb13cfca64306b1b157a86eb69db83023e261eaa7e7c14588 ;;
        darwin.x86_64) expected=3c89db4edcab7cf1c27bff178882e0f6f27f7afdf54e859fa041fca10febe4c6 ;;
        darwin.aarch64) expected=56affdd8de5527894dca6dc3d7e0a99a873b0f004d7aabc30ae407d3f48b0a79 ;;
      esac
      ;;
  esac

  say "downloading $tool $release"
  mkdir -p "$download/files" "$stage/bin" || return 1
  if [ -n "$sums" ]; then
    fetch "$base/$sums" "$download/sums" || return 1
    expected=$(awk -v file="$file" 'NF == 1 || $2 == file || $2 == "*" file { print $1; exit }' "$download/sums")
    [ -n "$expected" ] || die "$base/$sums has no checksum for $file"
  fi
  fetch "$base/$file" "$download/$file" || return 1
  actual=$(sha256 "$download/$file")
  [ "$actual" = "$expected" ] || die "checksum mismatch for $file: expected $expected, got $actual"

  case $file in
    *.tar.*) tar -xf "$download/$file" -C "$download/files" ;;
    *.zip) unzip -q "$download/$file" -d "$download/files" ;;
    *) mv "$download/$file" "$download/files/" ;;
  esac || return 1
  for unpacked in "$download"/files/{,*/}"$program"; do
    if [ -f "$unpacked" ]; then chmod 755 "$unpacked" && mv "$unpacked" "$stage/bin/" || return 1; fi
  done
  rm -rf "$download"
}

# Builds all three programs of Kubernetes, as they share most of their packages.
from_go() {
  local module=k8s.io/kubernetes minor=${version#*.} stamp=k8s.io/component-base/version
  case $program in kube*) have go || return 1 ;; *) return 1 ;; esac
  say "building Kubernetes $version from its Go module"
  mkdir "$stage/bin" "$stage/module" || return 1
  (
    cd "$stage/module" && export GOWORK=off && go mod init tools || exit
    upstream=$(go list -m -f '{{.GoMod}}' "$module@v$version") || exit
    # The module points at its k8s.io libraries by relative paths. Release 1.X.Y publishes them as v0.X.Y.
    awk -v module="$module" -v release="v$version" -v libraries="v0.$minor" '
      BEGIN { print "module tools\nrequire", module, release }
      $1 == "go" || $1 == "godebug"
      $3 ~ /^\.\/staging/ { print "replace", $1, "=>", $1, libraries }
    ' "$upstream" >go.mod || exit
    # Fewer collections and no debug information shorten the build; the programs run as fast.
    GOGC=400 CGO_ENABLED=0 go build -mod=mod -trimpath -buildvcs=false -gcflags=all=-dwarf=false -o "$stage/bin" \
      -ldflags "-s -w -X $stamp.gitVersion=v$version -X $stamp.gitMajor=1 -X $stamp.gitMinor=${minor%.*}" \
      "$module"/cmd/{kube-apiserver,kube-controller-manager,kubectl}
  ) >&2 </dev/null
}

# Points the link $2 at $1 in one step, as another run may be using it.
link() {
  if [ "$1" -ef "$2" ]; then return; fi
  ln -sf "$1" "$2.$$"
  mv -f "$2.$$" "$2"
}

# Installs into a directory of its own and links to it last. So the link means "finished", and parallel runs need
# no lock.
install_pinned() {
  local route name
  found=$root/pinned/$tool-$version
  [ ! -x "$found" ] || return 0
  mkdir -p "$root/pinned" "$root/store"
  for route in from_conda from_debian from_release from_go; do
    stage=$(mktemp -d "$root/store/$tool-$version.XXXXXX")
    chmod 755 "$stage"
    if "$route" && fits "$stage/bin/$program"; then
      local finished=$stage/bin
      stage=
      link "$finished/$program" "$found"
      # conda-forge's kubernetes-server and the Go module bring all three.
      for name in kube-apiserver kube-controller-manager kubectl; do
        if [ -x "$finished/$name" ] && [ ! -x "$root/pinned/$name-$version" ]; then
          link "$finished/$name" "$root/pinned/$name-$version"
        fi
      done
      return
    fi
    rm -rf "$stage"
  done
  die "could not install $tool $version; put it on PATH or in KUBEBUILDER_ASSETS, or set WATCHKEEPER_TOOLS_MIRROR"
}

case ${1:-} in -h | --help) usage && exit ;; esac
[ $# -gt 0 ] || set -- etcd kube-apiserver kube-controller-manager kubectl helm
for tool; do describe "$tool"; done

stage=
trap '[ -z "$stage" ] || rm -rf "$stage"' EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

bin=$root/kubernetes-$kubernetes
mkdir -p "$bin" || die "cannot write to $root; set WATCHKEEPER_TOOLS_DIR"
for tool; do
  describe "$tool"
  if [ "${KUBEBUILDER_ASSETS:-}" -ef "$bin" ] && fits "$bin/$tool"; then continue; fi
  find_on_machine || install_pinned
  link "$found" "$bin/$tool"
done
echo "$bin"
