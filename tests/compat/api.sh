#!/usr/bin/env bash
# Usage: api.sh APIDIFF RELEASE, in the root of a clone that has the commit RELEASE.
#
# Compares what programs and scripts may rely on with the release. A break passes only
# if CHANGELOG.md names it in backquotes, as this script prints it.
set -euo pipefail
apidiff=$1 release=$2 go=${GO:-go}
old=$(mktemp -d)
trap 'rm -rf "$old"' EXIT
git archive "$release" | tar -x -C "$old"

for module in . gomlx; do
  path=$(cd "$module" && $go list -m)
  (cd "$old/$module" && "$apidiff" -m -w api "$path")
  (cd "$module" && "$apidiff" -m -incompatible "$old/$module/api" "$path") 2>"$old/log" >"$old/$module/breaking" || { cat "$old/log" >&2; exit 1; }
done
{ cat "$old/breaking"; sed 's/^- /- gomlx./' "$old/gomlx/breaking"; } >"$old/report"
cat "$old/report"
{
  # From "- ./loader.Options.Batch: removed" to "loader.Options.Batch".
  sed -E 's|^- (\./)?||; s|: .*||' "$old/report"
  # From "cairn ls: takes --json bool" to "cairn ls --json", and likewise for a key that it prints.
  { grep -vxFf testdata/api/cli.txt "$old/testdata/api/cli.txt" || true; } | sed -E 's/: (takes|prints) ([^ ]+).*/ \2/'
} >"$old/breaks"

status=0
while read -r name; do
  if ! grep -qF "\`$name\`" CHANGELOG.md; then
    echo "This breaks the release, but is not in CHANGELOG.md: \`$name\`" >&2
    status=1
  fi
done <"$old/breaks"

# The release's own programs must build against today's packages. The adapter's API breaks when
# GoMLX's does, and no program written for the old GoMLX builds then.
for example in "$old"/examples/*/; do
  if [ -s "$old/gomlx/breaking" ] && grep -qs cairn/gomlx "$example/go.mod"; then continue; fi
  module=.
  if [ -f "$example/go.mod" ]; then module=examples/$(basename "$example"); fi
  rm -f "$example"/*_test.go
  (cd "$module" && $go build -o /dev/null "$example"*.go)
done
exit $status
