# Builds the wheels and archives, tries each wheel, and for a tag attaches them all to a draft release.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: .ci/release
      - run: .ci/wheel-check dist/*.whl
      - name: Run the archive's program on glibc 2.17
        if: runner.os == 'Linux'
        run: |
          mkdir unpacked && tar -xzf dist/*.tar.gz -C unpacked --strip-components 1
          docker run --rm --volume "$PWD/unpacked:/semel:ro" --workdir /var/tmp centos:7 \
            sh -c 'PATH=/semel:$PATH && semel init | sh -e && semel verify example/invoices'
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Check that the tag names the version that was built
        run: ls "semel-${GITHUB_REF_NAME#v}"-*.tar.gz
      - run: sha256sum semel-* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag semel-* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
