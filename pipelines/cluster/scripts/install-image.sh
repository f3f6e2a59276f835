# Makes an image for Apptainer from the .tar.gz on standard input: a SIF file, or else a folder.
declare folder # the folder of the run
declare image  # where the image belongs on the node

# build_sif ROOT FILE: packs a folder as a SIF file, and succeeds if Apptainer can mount that.
# If it cannot, it would unpack the file again for every rank.
build_sif() {
  local root=$1 file=$2
  local said
  if [[ ! -w /dev/fuse && $(apptainer buildcfg) != *SUID_INSTALL=1* ]]; then
    return 1
  fi
  APPTAINER_TMPDIR=$partial apptainer -s build "$file" "$root" || return
  said=$(apptainer exec "$file" true 2>&1) || return
  [[ $said != *sandbox* ]]
}

set -e
# This is beside the folder of the run, so what a kill leaves of it is removed with that.
partial=$(mktemp -d "$folder.XXXXXX")
made=$partial/root
mkdir "$made"
tar -C "$made" -xz --no-same-owner --delay-directory-restore
chmod -R u+rwX "$made"
if build_sif "$made" "$partial/file"; then
  made=$partial/file
fi
touch "$made"
if ! mv -nT "$made" "$image"; then
  test -e "$image" # another node or run was first
fi
rm -rf "$partial"
