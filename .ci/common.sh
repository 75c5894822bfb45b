# shellcheck shell=bash
# What each script here starts with.
set -euo pipefail
cd "$(dirname "$0")/.."
export CI_TOOLS=$PWD/target/ci-tools
# .ci/test leaves these to .ci/slow.
# shellcheck disable=SC2034
long_tests=(
  shrinking::each_fault_of_the_corpus_shrinks_back_out_of_a_long_session
  viewer::in_a_browser_the_largest_codex_and_claude_code_sessions_show_every_step
)

step() { printf '\n== %(%T)T %s\n' -1 "$*"; }
fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}
codex_binary() { echo "$CI_TOOLS"/codex/node_modules/@openai/codex-linux-*/vendor/*/bin/codex; }
