name: Release

on:
  push:
    tags: [moe-core-v*, midilm-v*, dsmr-v*, audio-moe-adapter-v*]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  build:
    needs: ci
    runs-on: ubuntu-24.04
    env:
      MOE_CORE_REQUIRE: cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -c constraints.txt nox
      - run: nox --session release -- "$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: dist/release

  wheels:
    needs: ci
    if: startsWith(github.ref_name, 'moe-core-v')
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, macos-14, windows-2022]
    runs-on: ${{ matrix.system }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Make room for the CUDA image
        if: runner.os == 'Linux'
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: pip install -c constraints.txt cibuildwheel
      - run: cibuildwheel packages/moe-core --output-dir dist/release
      - uses: actions/upload-artifact@v4
        with:
          name: release-${{ matrix.system }}
          path: dist/release

  publish:
    needs: [build, wheels]
    # The other packages are pure Python, and skip the wheels.
    if: ${{ !failure() && !cancelled() }}
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: release*
          merge-multiple: true
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
