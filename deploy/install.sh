#!/bin/sh
# Install Mosquitto, Redis, Java and Maven if missing, and the Debian packages in the arguments.
set -eu
PATH="$PATH:/usr/sbin:/usr/local/sbin:/opt/homebrew/sbin"

debian_packages="$*"
homebrew_packages=""
# Arguments: a program, its Debian package and its Homebrew package.
require_program() {
    command -v "$1" >/dev/null && return
    debian_packages="$debian_packages $2"
    homebrew_packages="$homebrew_packages $3"
}
require_program mosquitto mosquitto mosquitto
require_program redis-server redis-server redis
require_program java default-jre-headless openjdk
require_program mvn maven maven
[ -n "$debian_packages" ] || exit 0

if command -v apt-get >/dev/null; then
    [ "$(id -u)" = 0 ] && sudo="" || sudo=sudo
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $debian_packages
elif command -v brew >/dev/null; then
    brew install $homebrew_packages
else
    echo "Please install these with your package manager, then try again:$debian_packages" >&2
    exit 1
fi
