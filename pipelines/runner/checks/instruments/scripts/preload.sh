# Compiles an instrument's library from the C text `source`, where the job's programs will run.
declare compiler source library owns_container
declare -a flags

# A real node may lack the cell's compiler, and then its own will do.
compiler=$(command -v "$compiler" || echo cc)
"$compiler" -w -shared -fPIC "${flags[@]}" -o "$library" -xc - <<<"$source"

# Unlike LD_PRELOAD, this file holds even for a test that clears its variables or sets its own.
if [[ $owns_container ]]; then
  if [[ -e /etc/ld.so.preload ]]; then
    sed -i '/\.cell/d' /etc/ld.so.preload # the library of an earlier command
  fi
  echo "$library" >>/etc/ld.so.preload
fi
