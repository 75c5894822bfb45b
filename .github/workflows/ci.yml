# The scripts that .ci/run calls, less what needs files that are not in this repository:
# .ci/acceptance, and the tests that read the corpus of real sessions.
name: ci
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: rust:1.95-trixie
      # The sandbox's tests make namespaces and mounts, and look for processes that were left behind.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
        with:
          # `cargo install --git` fetches from this checkout, which must not be shallow.
          fetch-depth: 0
          persist-credentials: false
      # The runner owns the checkout, and the container runs as root.
      - run: git config --global --add safe.directory '*'
      - run: .ci/tools
      - run: .ci/lint
      - run: .ci/test --without-corpus
      - run: .ci/clients
      - run: .ci/examples
      - run: .ci/install
      - name: Say what was left out
        run: echo "::notice::The acceptance suites and the tests on the corpus did not run. Only .ci/run has their files."
