# Fails if our bytes differ from llvm-mc's. To guard your own code, copy this file and change the last step.
name: Assembler diff

on:
  push:
  pull_request:

permissions:
  contents: read

jobs:
  diff:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        arch: [v68, v73, v81]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install llvm-mc 22
        run: |
          curl --fail --silent --show-error --location https://apt.llvm.org/llvm-snapshot.gpg.key |
            sudo tee /etc/apt/trusted.gpg.d/apt.llvm.org.asc > /dev/null
          sudo add-apt-repository --yes "deb https://apt.llvm.org/noble/ llvm-toolchain-noble-22 main"
          sudo apt-get install --yes --no-install-recommends llvm-22
      - name: Install hvxdsl
        run: python -m pip install .
      - name: Compare
        run: hvx diff --arch ${{ matrix.arch }} --all tests/asm/programs/copy.s
