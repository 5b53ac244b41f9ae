# shellcheck shell=bash
# What the tests of this folder share. Each is given the build folder, and starts in an empty folder of its own.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=$(cd "$1" && pwd)
table=$root/tests/package/texts.parquet # one column, text, of three rows
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

skip() {
  echo "Skipped: $*"
  exit 77
}

# expect TEXT COMMAND... passes if the command does, and prints that text.
expect() {
  local output
  output=$("${@:2}" 2>&1) || fail "${*:2} ended with status $?: $output"
  [[ $output == *"$1"* ]] || fail "${*:2} did not print '$1', but: $output"
}

# install_to PREFIX. Naming the one component spares the install_manifest.txt of a real installation.
install_to() { cmake --install "$build" --prefix "$1" --component Unspecified >/dev/null; }

# configure_consumer [CMAKE_OPTION ...]
configure_consumer() {
  cp -r "$root/tests/package/consumer" consumer
  [[ ! -d $build/lib/braid ]] || sed -i "s|train: main.cpp|&, validation: $table|" consumer/run.yaml
  cmake -S consumer -B consumer/build -G Ninja --log-level=WARNING "$@"
}

train_consumer() {
  cmake --build consumer/build --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
  expect "On 4 ranks" ctest --test-dir consumer/build --verbose
}

# check_programs PREFIX [OVERRIDE ...] runs the quickstart of an installed tree.
check_programs() {
  local prefix=$1
  expect "$("$build/bin/braid" --version)" "$prefix/bin/braid" --version
  expect "$("$build/bin/braidrun" --version)" "$prefix/bin/braidrun" --version
  [[ -f $prefix/share/bash-completion/completions/braid ]] || fail "there is no completion"

  if [[ -d $build/lib/braid ]]; then
    expect "of 3 documents" "$prefix/bin/braid" tokenize "$table" --tokenizer bytes --out tokens
    [[ -f $prefix/share/braid/licenses/arrow/LICENSE.txt ]] || fail "Arrow's licence is missing"
  fi

  touch before
  mkdir elsewhere
  (cd elsewhere && expect "data 2 × tensor 2 × pipeline 2" "$prefix/bin/braid" train quickstart "${@:2}")
  expect '"done"' cat elsewhere/runs/quickstart/summary.json
  [[ -z $(find "$prefix/share/braid" -newer before) ]] || fail "the quickstart wrote into $prefix"
}
