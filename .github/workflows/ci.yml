name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    # Apart, because a runner's disk does not hold two environments with torch's CUDA libraries.
    strategy:
      fail-fast: false
      matrix:
        sessions: [lint imports types, build unpinned, sanitize, "alone -k midilm", "alone -k dsmr", "alone -k audio"]
    env:
      MOE_CORE_REQUIRE: cpu,cuda
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install nvcc and actionlint
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends nvidia-cuda-toolkit
          go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.7
          echo "$(go env GOPATH)/bin" >> "$GITHUB_PATH"
      - run: pip install -c constraints.txt nox
      - run: nox --sessions ${{ matrix.sessions }}

  across-packages:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", libraries: oldest }
          - { python: "3.13", libraries: newest }
    env:
      MOE_CORE_REQUIRE: cpu,cuda
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends nvidia-cuda-toolkit
      - run: pip install -c constraints.txt nox
      - run: nox --session "across-${{ matrix.python }}(libraries='${{ matrix.libraries }}')"

  tests:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        package: [moe-core, midilm, dsmr, audio-moe-adapter]
        python: ["3.11", "3.12", "3.13"]
        libraries: [oldest, newest]
    env:
      MOE_CORE_REQUIRE: cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install -c constraints.txt nox
      - run: nox --session "tests-${{ matrix.python }}(libraries='${{ matrix.libraries }}', package='${{ matrix.package }}')"
