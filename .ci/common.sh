# shellcheck shell=bash
# What each script here starts with.
set -euo pipefail
cd "$(dirname "$0")/.."
export CI_TOOLS=$PWD/target/ci-tools

step() { printf '\n== %(%T)T %s\n' -1 "$*"; }
fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}
codex_binary() { echo "$CI_TOOLS"/codex/node_modules/@openai/codex-linux-*/vendor/*/bin/codex; }
