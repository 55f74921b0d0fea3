#!/usr/bin/env bash
# Usage: install.sh, in the root of a clone.
#
# Installs the GoMLX adapter of the commit HEAD as a user would, with one `go get` from a git URL,
# and runs the example with it. No replace directive applies there. The other modules come from the
# usual cache, since a cache of its own would have them all compiled again.
set -euo pipefail
go=${GO:-go} module=github.com/cairn/cairn
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git init -q --bare "$work/cairn.git"
git push -q "$work/cairn.git" HEAD:refs/heads/main
mkdir "$work/user"
git show HEAD:examples/gomlx/main.go >"$work/user/main.go"
cd "$work/user"

export GOPRIVATE=$module GOWORK=off GIT_CONFIG_COUNT=1
export GIT_CONFIG_KEY_0=url.file://$work/cairn.git.insteadOf GIT_CONFIG_VALUE_0=https://$module
$go mod init user
$go get "$module/gomlx@$(git -C "$work/cairn.git" rev-parse main)"
$go run . -dir run -steps 10
