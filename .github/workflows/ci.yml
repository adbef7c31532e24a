name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install the tools of the Metal checks
        run: |
          sudo tools/metal/requirements.sh
          GOBIN="$RUNNER_TEMP/bin" go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
          echo "$RUNNER_TEMP/bin" >> "$GITHUB_PATH"
      - run: .ci/run

  macos:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-14, macos-15, macos-latest]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      AXPBY_REQUIRE_METALLIB: "ON"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Make sure of the Metal compiler
        run: xcrun -sdk macosx metal --version || xcodebuild -downloadComponent MetalToolchain
      - name: Install as a user would
        run: python -m pip install .
      - name: Check with the metallib
        # A metallib that does not load is a warning.
        run: |
          python -W error::RuntimeWarning -c "import mlx_axpby as ax; assert ax._ext._describe_gpu()['kernels'] == 'metallib'"
          python -m mlx_axpby check
      - name: Check with the embedded source
        run: |
          rm "$(python -c 'import mlx_axpby; print(mlx_axpby.__path__[0])')/mlx_axpby.metallib"
          python -m mlx_axpby check
      - run: make test SLOW=1 PYTHON=python
