#!/usr/bin/env bash
# The Debian packages that the extended tests run.
set -euo pipefail

missing=()
for pair in bwrap:bubblewrap git-lfs:git-lfs git-crypt:git-crypt ip:iproute2 jq:jq tmux:tmux zsh:zsh fish:fish chromium:chromium ssh-keygen:openssh-client make:make cc:gcc cargo:cargo; do
  command -v "${pair%%:*}" >/dev/null || missing+=("${pair##*:}")
done
if [ "${#missing[@]}" -gt 0 ]; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
fi
