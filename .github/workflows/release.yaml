# Builds a release from a tag such as v0.2.0: the programs, the image and the chart. The GitHub release is left as a draft.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: The tag is the version of the crates and of the chart
        run: |
          grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep --line-regexp --fixed-strings "version: ${GITHUB_REF_NAME#v}" deploy/chart/Chart.yaml
          grep --line-regexp --fixed-strings "appVersion: ${GITHUB_REF_NAME#v}" deploy/chart/Chart.yaml
      - name: Every check passes
        run: |
          rustup default 1.95
          .ci/run

  programs:
    needs: check
    strategy:
      matrix:
        include:
          # An older Linux, so that its C library asks for little.
          - {runner: ubuntu-22.04, platform: linux-amd64}
          - {runner: ubuntu-22.04-arm, platform: linux-arm64}
          - {runner: macos-15, platform: darwin-arm64}
          - {runner: macos-15-intel, platform: darwin-amd64}
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Build
        run: |
          # Some ARM nodes have pages of 64 KiB.
          if [ "$PLATFORM" = linux-arm64 ]; then export JEMALLOC_SYS_WITH_LG_PAGE=16; fi
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 build --profile dist --locked
          target/dist/fleetsync --version
          cp LICENSE target/dist
          tar -czf "fleetsync-$GITHUB_REF_NAME-$PLATFORM.tar.gz" -C target/dist fleetsync fleetsync-relay kubectl-fleetsync LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: fleetsync-*.tar.gz

  images:
    needs: check
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read, packages: write}
    env:
      ARCH: ${{ matrix.arch }}
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Build and push
        env:
          TOKEN: ${{ github.token }}
        run: |
          image="${REGISTRY:?set the repository variable REGISTRY}/fleetsync:${GITHUB_REF_NAME#v}-$ARCH"
          docker login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker build --file deploy/Containerfile --tag "$image" .
          docker run --rm "$image" --version
          docker push "$image"

  publish:
    needs: [programs, images]
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v4
        with: {path: files, merge-multiple: true, pattern: "*-a*64"}
      - name: Join the images, push the chart and draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          image="$REGISTRY/fleetsync:${GITHUB_REF_NAME#v}"
          docker login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          sed --in-place "s|^  repository: fleetsync$|  repository: $REGISTRY/fleetsync|" deploy/chart/values.yaml
          helm package deploy/chart --destination files
          helm push files/fleetsync-*.tgz "oci://$REGISTRY/charts"
          cp deploy/crds.yaml files
          (cd files && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --draft --generate-notes files/* SHA256SUMS
