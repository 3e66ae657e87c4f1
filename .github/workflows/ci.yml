name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      # As root, for mounts, loop devices and namespaces.
      - run: sudo env "PATH=$PATH" .ci/run

  packages:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      # On the oldest system that they are to run on.
      - run: docker run --volume "$PWD:/source" debian:12 sh -c '/source/scripts/package && /source/scripts/wheel'
      - run: docker build --tag pcache . && docker run pcache --version
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.runner }}
          path: build/dist
