# Publishes a tag such as v0.1.0: an image for amd64 and arm64, the chart as an OCI artifact, and a
# GitHub release with the binaries, the chart, the CRDs and their checksums.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

concurrency: release-${{ github.ref }}

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
      charts: ${{ steps.names.outputs.charts }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag, the crate and the chart have one version
        id: names
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qxF "version = \"$version\"" Cargo.toml
          grep -qxF "version: $version" charts/watchkeeper/Chart.yaml
          grep -qxF "appVersion: \"$version\"" charts/watchkeeper/Chart.yaml
          # A registry takes only lower case.
          {
            echo "version=$version"
            echo "image=ghcr.io/${GITHUB_REPOSITORY,,}"
            echo "charts=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
          } >>"$GITHUB_OUTPUT"
      - name: Run the tests, and check what earlier releases promised
        run: |
          RUSTUP_TOOLCHAIN=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          export RUSTUP_TOOLCHAIN
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          scripts/check-api
          scripts/test

  build:
    needs: check
    strategy:
      matrix:
        # The oldest runners, as a binary needs at least the C library that it was linked against.
        include:
          - {arch: amd64, runner: ubuntu-22.04}
          - {arch: arm64, runner: ubuntu-22.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      VERSION: ${{ needs.check.outputs.version }}
      IMAGE: ${{ needs.check.outputs.image }}
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the binary
        run: |
          rust=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install "$rust" --profile minimal
          cargo "+$rust" build --release --locked --bin watchkeeper
          test "$(target/release/watchkeeper --version)" = "watchkeeper $VERSION"
          mkdir dist
          tar -czf "dist/watchkeeper-$VERSION-linux-$ARCH.tar.gz" LICENSE -C target/release watchkeeper
      - name: Build the image
        run: |
          docker build --tag "$IMAGE:$VERSION-$ARCH" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=$VERSION" .
          test "$(docker run --rm --read-only "$IMAGE:$VERSION-$ARCH" --version)" = "watchkeeper $VERSION"
      - name: Push the image
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$IMAGE:$VERSION-$ARCH"
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.arch }}
          path: dist
          if-no-files-found: error

  publish:
    needs: [check, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ needs.check.outputs.version }}
      IMAGE: ${{ needs.check.outputs.image }}
      CHARTS: ${{ needs.check.outputs.charts }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          pattern: binary-*
          path: dist
          merge-multiple: true
      - name: Join the images under one tag
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
          digest=$(docker buildx imagetools inspect "$IMAGE:$VERSION" --format '{{json .Manifest}}' | jq -r .digest)
          echo "$IMAGE:$VERSION@$digest" >dist/image.txt
      - name: Push the chart, with that image as its default
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          helm=$(scripts/tools.sh helm)/helm
          sed -i "s|^  repository: watchkeeper$|  repository: $IMAGE|" charts/watchkeeper/values.yaml
          "$helm" package charts/watchkeeper --destination dist
          "$helm" template "dist/watchkeeper-$VERSION.tgz" --kube-version 1.34.0 | grep -F "image: \"$IMAGE:$VERSION\""
          "$helm" registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          "$helm" push "dist/watchkeeper-$VERSION.tgz" "oci://$CHARTS"
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cat crds/*.yaml >dist/crds.yaml
          (cd dist && sha256sum -- *) >SHA256SUMS
          flags=()
          [[ $VERSION != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes "${flags[@]}" dist/* SHA256SUMS
