name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # Debian, since Ubuntu's Chromium is a snap.
    container: python:3.11-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/run

  # Installs as a user does, and runs the default preset with a tiny backbone.
  platforms:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: ubuntu-latest, python: "3.11", torch: "torch==2.7.*"}
          - {os: ubuntu-latest, python: "3.13", torch: torch}
          - {os: macos-latest, python: "3.12", torch: torch}
          - {os: windows-latest, python: "3.12", torch: torch}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - if: runner.os == 'Windows'
        run: git config --global core.symlinks false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install uv
      - run: python -m uv pip install --system --torch-backend cpu "${{ matrix.torch }}" torchvision
      - run: python -m pip install . build pytest pytest-xdist
      - run: wsod check demo
      - run: python -m pytest tests/e2e/test_portability.py tests/engine tests/artifacts tests/runtime tests/nn
