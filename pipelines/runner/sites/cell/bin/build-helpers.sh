# build-helpers COMPILER FOLDER: builds the C programs that lie beside this script into the folder.
# common.sh runs it once for each image. Another cell may be running them, so each is replaced by a
# rename. slot comes last, since it stands for all of them being there.
set -eu
compiler=$1
folder=$2
sources=${0%/*}

mkdir -p "$folder"
staged=$(mktemp -d "$folder/.new-XXXXXX")
trap 'rm -rf "$staged"' EXIT

for name in observe preprocess side-files slot; do
  "$compiler" -std=gnu99 -O1 -w -o "$staged/$name" "$sources/$name.c"
done
"$compiler" -std=gnu99 -O1 -w -shared -fPIC -o "$staged/note-writes.so" "$sources/note-writes.c" -ldl
"$staged/slot" true # what the compiler makes may not run here

mv "$staged"/{observe,preprocess,side-files,note-writes.so} "$folder"
mv "$staged/slot" "$folder"
