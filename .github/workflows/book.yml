name: Check and publish the book

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      LESUTIL_DATA: cifar10 # named, so that a failed download fails the job instead of publishing the digits
      CI_DOWNLOADS: ${{ github.workspace }}/.downloads/lesutil
      HF_HOME: ${{ github.workspace }}/.downloads/hub
      PIP_NO_CACHE_DIR: "1" # it would hold a second copy of 3 GB of wheels
      TORCH_INDEX: ${{ vars.TORCH_INDEX }}
    steps:
      - name: Make room for torch, whose CUDA build takes 6 of a runner's 14 free GB
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # the tests run the notebooks of earlier releases
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/cache@v5
        with:
          path: .downloads
          key: downloads-${{ hashFiles('lesutil/data/cifar10.py', 'lesutil/data/weights.py') }}
      - run: .ci/run
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/ci/html

  publish:
    if: github.ref == 'refs/heads/main' && github.event_name != 'pull_request'
    needs: check
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
