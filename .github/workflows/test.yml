name: test
on: [push, pull_request]
permissions:
  contents: read
jobs:
  pip:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      matrix:
        python: ["3.10", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: sudo apt-get update && sudo apt-get install -y iverilog
      - run: make lint
      - run: make test

  book:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - run: make book
      - uses: actions/upload-pages-artifact@v3
        with:
          path: build/book

  # To publish, let Pages deploy from GitHub Actions, and set the variable PUBLISH_BOOK to true.
  publish:
    if: github.event_name == 'push' && github.ref == 'refs/heads/main' && vars.PUBLISH_BOOK == 'true'
    needs: book
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    concurrency: pages
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4

  debian:
    strategy:
      fail-fast: false
      matrix:
        machine: [ubuntu-latest, ubuntu-24.04-arm]
    runs-on: ${{ matrix.machine }}
    container: debian:bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/run

  conda:
    strategy:
      fail-fast: false
      matrix:
        machine: [macos-latest, windows-latest]
    runs-on: ${{ matrix.machine }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash -el {0} # a login shell, which activates the environment
    env:
      PYOPENCL_CTX: portable # the driver that environment.yml brings, whatever else the machine has
    steps:
      - uses: actions/checkout@v4
      - uses: conda-incubator/setup-miniconda@v3
        with:
          miniforge-version: latest
          environment-file: environment.yml
          activate-environment: lowpcl
      - run: python -m pip install pytest pytest-xdist onnx
      - run: python -m lowpcl doctor
      - run: >
          python -m pytest -n auto tests/core tests/reference tests/operators tests/models
          tests/opencl/test_kernels.py tests/opencl/test_products.py tests/opencl/test_layers.py
