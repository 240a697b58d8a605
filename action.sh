#!/usr/bin/env bash
# The GitHub Action: finds a lastout, and becomes it. From there on the binary writes the outputs.
set -euo pipefail

fail() {
    printf 'clean=false\nterminated=0\nremaining=0\nreport=\n' >>"$GITHUB_OUTPUT"
    echo "::error title=lastout::$1"
    exit "${2:-2}"
}

download() {
    local version=${INPUT_VERSION#v} target folder archive expected actual
    [ -n "$version" ] || version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$GITHUB_ACTION_PATH/Cargo.toml")
    [[ $version =~ ^[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.]+)?$ ]] || fail "version must look like 0.1.0"
    case "$RUNNER_OS-$RUNNER_ARCH" in
        Linux-X64) target=x86_64-unknown-linux-musl ;;
        Linux-ARM64) target=aarch64-unknown-linux-musl ;;
        macOS-X64) target=x86_64-apple-darwin ;;
        macOS-ARM64) target=aarch64-apple-darwin ;;
        *) fail "there is no release for $RUNNER_OS on $RUNNER_ARCH; use a Linux or macOS runner" ;;
    esac

    folder=$(mktemp -d "$RUNNER_TEMP/lastout.XXXXXX")
    archive=lastout-$target.tar.gz
    for file in "$archive" SHA256SUMS; do
        curl --fail --silent --show-error --location --retry 3 --max-time 120 --output "$folder/$file" \
            "$GITHUB_SERVER_URL/$ACTION_REPOSITORY/releases/download/v$version/$file" ||
            fail "cannot download $file of release v$version; check the version, or set binary" 1
    done
    expected=$(awk -v name="$archive" '$2 == name { print $1 }' "$folder/SHA256SUMS")
    actual=$(if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi <"$folder/$archive")
    [ "$expected" = "${actual%% *}" ] || fail "$archive does not match its checksum, so it was not run" 1
    tar -xzf "$folder/$archive" -C "$folder" lastout
    binary=$folder/lastout
}

arguments=("$INPUT_COMMAND")
if [ "$INPUT_COMMAND" != validate ]; then
    # A blank cluster is left out. Unless the plan names one, lastout then refuses to run.
    if [ -n "$INPUT_CLUSTER" ] && [ "$INPUT_COMMAND" != scan ]; then arguments+=("--cluster=$INPUT_CLUSTER"); fi
    if [ -n "$INPUT_ACCOUNT" ]; then arguments+=("--account=$INPUT_ACCOUNT"); fi
    if [ "$INPUT_COMMAND $INPUT_REGION" = "scan all" ]; then
        arguments+=(--all-regions)
    elif [ -n "$INPUT_REGION" ]; then
        arguments+=("--region=$INPUT_REGION")
    fi
fi
case "$INPUT_COMMAND" in
    apply) arguments+=(--yes -- "$INPUT_PLAN") ;;
    plan | validate) arguments+=(-- "$INPUT_PLAN") ;;
    verify | scan | thaw) ;;
    *) fail "command must be plan, apply, validate, verify, scan or thaw" ;;
esac

binary=$INPUT_BINARY
[ -n "$binary" ] || download
command -v -- "$binary" >/dev/null || fail "binary names no program; check the path"
exec "$binary" "${arguments[@]}"
