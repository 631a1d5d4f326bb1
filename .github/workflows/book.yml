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
    runs-on: ubuntu-24.04 # pinned, since the image decides which Coq is installed
    timeout-minutes: 60
    env:
      LESUTIL_DATA: cifar10 # named, so that a failed download fails the job instead of publishing the digits
      CI_DOWNLOADS: ${{ github.workspace }}/.downloads/lesutil
      HF_HOME: ${{ github.workspace }}/.downloads/hub
      PIP_NO_CACHE_DIR: "1" # it would hold a second copy of 3 GB of wheels
      TORCH_INDEX: ${{ vars.TORCH_INDEX }}
      LESUTIL_REPOSITORY: ${{ github.server_url }}/${{ github.repository }}
    steps:
      - name: Make room for torch, whose CUDA build takes 6 of a runner's 14 free GB
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # the tests read the records of earlier releases
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/cache@v5
        with:
          path: .downloads
          key: downloads-${{ hashFiles('lesutil/data/cifar10.py', 'lesutil/data/weights.py') }}
      - run: .ci/run # installs Chromium and Coq, and runs make proofs too
      - run: cp _build/ci/pdf/lesutil.pdf _build/ci/html/
      - uses: actions/upload-artifact@v6
        with:
          name: notebooks
          path: _build/ci/html/_sources/notebooks
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/ci/html

  publish:
    if: github.ref == 'refs/heads/main' && github.event_name != 'pull_request'
    needs: check
    runs-on: ubuntu-24.04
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

  # Colab opens notebooks from a branch on GitHub, and not from the published pages.
  notebooks:
    if: github.ref == 'refs/heads/main' && github.event_name != 'pull_request'
    needs: check
    runs-on: ubuntu-24.04
    concurrency: notebooks
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
      - run: git switch --orphan notebooks
      - uses: actions/download-artifact@v7
        with:
          name: notebooks
      - run: |
          git add ./*.ipynb
          git -c user.name=github-actions -c user.email=github-actions@users.noreply.github.com commit -m "Notebooks of $GITHUB_SHA"
          git push --force origin notebooks
