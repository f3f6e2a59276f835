# Prints what a node lacks to run an image, and removes the images unused for 30 days.
declare image # where the image belongs on the node

images_folder=${image%/*}
# shellcheck disable=SC2174 # only the last folder has to be private
mkdir -p -m 700 "$images_folder" || exit
test -O "$images_folder" || exit

if ! command -v apptainer >/dev/null; then
  echo lacks-apptainer
fi
# touch marks the image as used.
if [[ ! -e $image ]] || ! touch "$image"; then
  echo lacks-image
fi
find "$images_folder" -mindepth 1 -maxdepth 1 -mtime +30 -exec rm -rf {} +
