#!/usr/bin/env bash
# Tests scripts/tools.sh against a mirror of stand-in releases on loopback. Needs python3 and curl.
set -euo pipefail

tools=$(cd "$(dirname "$0")" && pwd)/tools.sh
work=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server"; rm -rf "$work"' EXIT

os=$(uname -s | tr '[:upper:]' '[:lower:]')
case $(uname -m) in x86_64 | amd64) arch=amd64 ;; *) arch=arm64 ;; esac

sha256() { if command -v sha256sum >/dev/null; then sha256sum "$@"; else shasum -a 256 "$@"; fi; }

# Writes a program $1 that prints $2.
stand_in() {
  mkdir -p "$(dirname "$1")"
  printf '#!/bin/sh\necho "%s"\n' "$2" >"$1"
  chmod +x "$1"
}

publish_kubernetes() {
  local directory=$work/mirror/dl.k8s.io/release/v$2/bin/linux/$arch
  stand_in "$directory/$1" "$1 v$2"
  sha256 "$directory/$1" | awk '{ printf "%s", $1 }' >"$directory/$1.sha256"
}

# Arguments: mirror directory, archive, checksum file, directory in the archive, version, programs.
publish_archive() {
  local directory=$work/mirror/$1 archive=$2 sums=$3 inner=$4 version=$5 program
  shift 5
  for program; do stand_in "$work/build/$inner/$program" "$program $version"; done
  mkdir -p "$directory"
  tar -czf "$directory/$archive" -C "$work/build" "$inner"
  (cd "$directory" && echo "0000  another-platform.tar.gz" && sha256 "$archive") >"$directory/$sums"
}

for program in kube-apiserver kube-controller-manager kubectl; do publish_kubernetes "$program" 1.34.3; done
publish_kubernetes kube-apiserver 1.31.4
publish_kubernetes kubectl 1.33.0
echo '# altered' >>"$work/mirror/dl.k8s.io/release/v1.33.0/bin/linux/$arch/kubectl"
for version in v3.19.0 v4.2.0; do
  archive=helm-$version-linux-$arch.tar.gz
  publish_archive get.helm.sh "$archive" "$archive.sha256sum" "linux-$arch" "$version" helm
done
for version in 3.4.16 3.5.16; do
  name=etcd-v$version-linux-$arch
  publish_archive "github.com/etcd-io/etcd/releases/download/v$version" "$name.tar.gz" SHA256SUMS "$name" "$version" etcd
done
name=prometheus-3.5.3.linux-$arch
publish_archive github.com/prometheus/prometheus/releases/download/v3.5.3 "$name.tar.gz" sha256sums.txt \
  "$name" 3.5.3 prometheus promtool

mkfifo "$work/port"
python3 -c '
import functools, http.server, sys
handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=sys.argv[1])
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
print(server.server_port, flush=True)
server.serve_forever()
' "$work/mirror" >"$work/port" 2>"$work/requests" &
server=$!
read -r port <"$work/port"

# A PATH with no package manager and no real tool leaves only the download route.
mkdir "$work/base"
for program in awk cat chmod curl grep gzip ln mkdir mktemp mv rm sed sha256sum shasum tar uname; do
  if path=$(command -v "$program"); then ln -s "$path" "$work/base/"; fi
done
if [ "$os" != linux ]; then
  # Only Linux has releases of every tool.
  rm "$work/base/uname"
  # shellcheck disable=SC2016 # the stand-in expands it
  printf '#!/bin/sh\nif [ "$1" = -s ]; then echo Linux; else echo %s; fi\n' "$arch" >"$work/base/uname"
  chmod +x "$work/base/uname"
fi

run() {
  env -i HOME="$home" PATH="$home/bin:$work/base" KUBEBUILDER_ASSETS="${assets:-}" \
    WATCHKEEPER_KUBERNETES_VERSION="${kubernetes:-}" WATCHKEEPER_TOOLS_MIRROR="http://127.0.0.1:$port" \
    "$BASH" "$tools" "$@" 2>>"$home/stderr"
}
prints() { [ "$("$1")" = "$2" ]; }
requests() { wc -l <"$work/requests"; }
refused() {
  local message=$1 output
  shift
  if output=$(run "$@"); then return 1; fi
  [ -z "$output" ] && grep -q "$message" "$home/stderr"
}

test_default_tools_are_downloaded_into_the_printed_directory() {
  bin=$(run)
  prints "$bin/etcd" "etcd 3.5.16"
  prints "$bin/helm" "helm v4.2.0"
  for program in kube-apiserver kube-controller-manager kubectl; do prints "$bin/$program" "$program v1.34.3"; done
}

test_extra_tools_appear_under_their_own_names() {
  bin=$(run helm3 etcd-3.4 etcd-3.5 prometheus promtool)
  prints "$bin/helm3" "helm v3.19.0"
  prints "$bin/etcd-3.4" "etcd 3.4.16"
  prints "$bin/etcd-3.5" "etcd 3.5.16"
  prints "$bin/promtool" "promtool 3.5.3"
  prints "$bin/prometheus" "prometheus 3.5.3"
}

test_a_second_run_downloads_nothing() {
  bin=$(run)
  before=$(requests)
  [ "$(run)" = "$bin" ]
  [ "$(assets=$bin run)" = "$bin" ]
  [ "$(requests)" = "$before" ]
  prints "$bin/kubectl" "kubectl v1.34.3"
}

test_a_bad_checksum_is_refused_and_leaves_nothing() {
  kubernetes=1.33.0 refused "checksum mismatch" kubectl
  [ -z "$(find "$home/.cache" ! -type d)" ]
}

test_a_missing_release_names_its_address() {
  kubernetes=1.32.0 refused "could not download http://127.0.0.1:$port/dl.k8s.io" kubectl
}

test_a_tool_on_path_wins_over_a_download() {
  stand_in "$home/bin/kubectl" mine
  before=$(requests)
  prints "$(run kubectl)/kubectl" mine
  [ "$(requests)" = "$before" ]
}

test_kubebuilder_assets_wins_over_path() {
  stand_in "$home/bin/etcd" path
  stand_in "$home/assets/etcd" assets
  prints "$(assets=$home/assets run etcd)/etcd" assets
}

test_helm_3_on_path_serves_only_as_helm3() {
  stand_in "$home/bin/helm" v3.14.0
  bin=$(run helm helm3)
  prints "$bin/helm" "helm v4.2.0"
  prints "$bin/helm3" v3.14.0
}

test_another_kubernetes_version_gets_its_own_directory() {
  stand_in "$home/bin/kube-apiserver" "Kubernetes v1.34.0"
  newest=$(run kube-apiserver)
  oldest=$(assets=$newest kubernetes=1.31.4 run kube-apiserver)
  [ "$(assets=$oldest run kube-apiserver)" = "$oldest" ]
  prints "$oldest/kube-apiserver" "kube-apiserver v1.31.4"
  prints "$newest/kube-apiserver" "Kubernetes v1.34.0"
}

test_a_supported_minor_stands_for_its_pinned_release() {
  prints "$(kubernetes=1.31 run kube-apiserver)/kube-apiserver" "kube-apiserver v1.31.4"
}

test_a_release_that_cannot_be_downloaded_is_built_once_with_go() {
  mkdir "$home/bin"
  printf 'go 1.26.0\nreplace (\n\tk8s.io/api => ./staging/src/k8s.io/api\n)\n' >"$home/upstream.mod"
  # Each program that it builds prints the go.mod that it was built with.
  cat >"$home/bin/go" <<'END'
#!/bin/sh
[ "$1" != list ] || echo "$HOME/upstream.mod"
[ "$1" = build ] || exit 0
echo built >>"$HOME/builds"
while [ "$1" != -o ]; do shift; done
for program in kube-apiserver kube-controller-manager kubectl; do
  printf '#!/bin/sh\necho "v1.37.2 %s"\n' "$(cat go.mod)" >"$2/$program" && chmod +x "$2/$program"
done
END
  chmod +x "$home/bin/go"
  bin=$(kubernetes=1.37 run kube-apiserver kube-controller-manager kubectl)
  "$bin/kubectl" | grep -qx 'replace k8s.io/api => k8s.io/api v0.37.2'
  "$bin/kubectl" | grep -qx 'require k8s.io/kubernetes v1.37.2'
  [ "$(cat "$home/builds")" = built ]
}

test_a_killed_install_is_not_taken_for_a_finished_one() {
  mkdir "$home/bin"
  cat >"$home/bin/micromamba" <<'END'
#!/bin/sh
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/bin" && echo half >"$2/bin/kubectl" && chmod +x "$2/bin/kubectl"
kill -KILL "$PPID"
END
  chmod +x "$home/bin/micromamba"
  refused "from conda-forge" kubectl
  rm "$home/bin/micromamba"
  prints "$(run kubectl)/kubectl" "kubectl v1.34.3"
}

test_parallel_runs_all_succeed() {
  run >/dev/null &
  other=$!
  bin=$(run)
  wait "$other"
  prints "$bin/helm" "helm v4.2.0"
}

test_bad_input_is_refused() {
  refused "unknown tool 'kubectll'" kubectll
  kubernetes=1.30 refused "must be one of 1.31 to 1.37" kubectl
}

passed=0 failed=0
for test in $(compgen -A function test_); do
  home=$work/$test
  mkdir "$home"
  # Run as a condition, the test would lose `set -e`.
  set +e
  (set -e && "$test")
  status=$?
  set -e
  if [ "$status" = 0 ]; then
    passed=$((passed + 1))
    echo "ok      ${test#test_}"
  else
    failed=$((failed + 1))
    echo "FAILED  ${test#test_}"
    cat "$home/stderr"
  fi
done
echo "$passed passed, $failed failed"
[ "$failed" = 0 ]
