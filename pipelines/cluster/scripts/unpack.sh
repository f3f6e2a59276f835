# Unpacks the tar on standard input as the folder of a run. Then lists the folders of all runs of
# this user beside it, so that pipelines can remove those that were abandoned.
declare folder
declare parent prefix # where the folders of runs are, and how their names start

set -e
mkdir -p "$(dirname "$folder")"
# On a shared file system all nodes unpack to one place, so each does it aside and renames.
partial=$(mktemp -d "$folder.XXXXXX")
tar -C "$partial" -x --no-same-owner
if ! mv -T "$partial" "$folder" 2>/dev/null; then
  # Another node was first. Fail if the folder belongs to another user.
  rm -rf "$partial"
  test -O "$folder"
fi
find "$parent" -maxdepth 1 -name "$prefix*" -user "$UID" || true
