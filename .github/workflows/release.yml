# Publishes a release for each tag such as v0.2.0: the archives and the images, their checksums and bills of materials.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - name: Compare the tag with the version
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: .ci/run

  server:
    needs: check
    strategy:
      matrix:
        # The oldest systems on offer, since the program needs a glibc at least as new as the one it is built with.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo xtask dist
      - name: Build the image
        run: |
          version=${GITHUB_REF_NAME#v}
          image=furrow-$version-$(uname -m)-image.tar.gz
          # The image holds this file, and must carry the licences of the libraries too.
          tar --extract --to-stdout --wildcards --file target/dist/furrow-*-linux.tar.gz '*/THIRD-PARTY.txt' >> LICENSE
          docker build --tag "furrow:$version" .
          docker run --rm "furrow:$version" --version
          cd target/dist
          docker save "furrow:$version" | gzip > "$image"
          sha256sum "$image" > "$image.sha256"
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.runner }}
          path: target/dist/

  client:
    needs: check
    strategy:
      matrix:
        include:
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: macos-15, target: x86_64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc, suffix: .exe }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target ${{ matrix.target }}
      - run: cargo build --release --locked --package furrow-cli --target ${{ matrix.target }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: target/${{ matrix.target }}/release/furrow-cli${{ matrix.suffix }}

  publish:
    needs: [server, client]
    runs-on: ubuntu-22.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: actions/download-artifact@v4
        with:
          path: built
      - name: Pack the clients
        run: |
          for program in built/*/furrow-cli built/*/furrow-cli.exe; do
            cargo xtask dist --client "$program" --target "$(basename "$(dirname "$program")")"
          done
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file CHANGELOG.md built/dist-*/* target/dist/*
