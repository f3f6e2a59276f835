# Prints a tar with the scope's name, and with as much of the compile cache as fits in $most_bytes.
declare cache_folder scope most_bytes

cd "$cache_folder" || exit
mkdir -p ccache
printf %s "$scope" >scope

# What was used last goes first. ccache renews an entry's time at each hit.
# Each file costs up to 1024 bytes more in the tar, for its header and padding.
find ccache -type f -printf '%T@ %s %p\n' |
  sort -rn |
  awk -v most="$most_bytes" '(total += $2 + 1024) <= most { print $3 }' |
  tar -c scope -T -
