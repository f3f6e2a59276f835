# Has Apptainer show two folders inside the image: that of the run, and that of the PMIx socket of
# the launcher, which may lie anywhere.
declare folder

for path in "$folder" "${PMIX_SERVER_TMPDIR:-}"; do
  if [[ -d $path ]]; then
    export APPTAINER_BIND=$path${APPTAINER_BIND:+,$APPTAINER_BIND}
  fi
done
