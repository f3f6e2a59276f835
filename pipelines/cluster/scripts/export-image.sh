# Runs in a container of the image, under `bash -euo pipefail`, and prints its files as a .tar.gz.

# Apptainer reads the variables of the image from the files in this folder.
mkdir -p /.singularity.d/env
export -p |
  grep -vE '^declare -x (HOME|HOSTNAME|PWD|OLDPWD|SHLVL|\w*(proxy|PROXY))\b' |
  sed 's/^declare -x/export/' >/.singularity.d/env/10-image.sh

# --nv puts the driver into libs/.
# shellcheck disable=SC2016 # expanded on the node
echo 'export LD_LIBRARY_PATH="/.singularity.d/libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"' \
  >/.singularity.d/env/99-base.sh

tar -C / -c --one-file-system --exclude='./dev/*' --exclude='./pipelines*' . | gzip -1
