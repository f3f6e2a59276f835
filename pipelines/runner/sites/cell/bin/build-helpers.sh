# build-helpers COMPILER FOLDER [AGAIN]: builds the C programs that lie beside this script into the
# folder. common.sh runs it once for each toolchain. Another cell may be running them, so each is
# replaced by a rename. slot comes last, since it stands for all of them being there.
set -eu
compiler=$1
folder=$2
again=${3:-}
sources=${0%/*}

mkdir -p "$folder"
exec 9<"$folder"
flock 9
if [[ -x $folder/slot && ! $again ]]; then # another cell has just built them
  exit
fi
staged=$(mktemp -d "$folder/.new-XXXXXX")
trap 'rm -rf "$staged"' EXIT

for name in observe preprocess side-files slot; do
  "$compiler" -std=gnu99 -O1 -w -o "$staged/$name" "$sources/$name.c"
done
"$compiler" -std=gnu99 -O1 -w -shared -fPIC -o "$staged/note-writes.so" "$sources/note-writes.c" -ldl
"$staged/slot" true # what the compiler makes may not run here

mv "$staged"/{observe,preprocess,side-files,note-writes.so} "$folder"
mv "$staged/slot" "$folder"
