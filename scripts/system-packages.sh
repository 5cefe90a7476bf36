#!/bin/sh
# Install what the tests need beside Python's packages, or say what is missing.
has() { command -v "$1" >/dev/null 2>&1; }
has_library() { PATH="$PATH:/sbin:/usr/sbin" ldconfig -p 2>/dev/null | grep -q "$1"; }

missing=""
[ -n "$RLHP_CHROMIUM" ] || has chromium || has chromium-browser || has google-chrome || missing="chromium fonts-dejavu-core"
if [ "$(uname)" = Linux ]; then
    has nginx || [ -x /usr/sbin/nginx ] || missing="$missing nginx-light"
    has openssl || missing="$missing openssl"
    has firefox-esr || has firefox || missing="$missing firefox-esr"
    has_library libavcodec || missing="$missing libavcodec-extra"  # with which Firefox plays H.264
    has Xvfb || missing="$missing xvfb"
    has_library libOSMesa || missing="$missing libosmesa6"
    has_library libGLX_mesa || missing="$missing libgl1 libglx-mesa0 libgl1-mesa-dri"
fi
[ -z "$missing" ] && exit 0

[ "$(id -u)" = 0 ] && sudo="" || sudo="sudo"
[ -n "$sudo" ] && [ ! -t 0 ] && sudo="sudo -n"
if has apt-get; then
    echo "Installing with apt: $missing"
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $missing >/dev/null && exit 0
fi
echo "Could not install: $missing"
echo "Those are Debian's names. Tests that need them are skipped, or fail where CI is set."
