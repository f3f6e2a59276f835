# Preprocesses one source file, and prints "FIRST LAST PATH" for each range of lines that gave output.
declare folder       # where the compiler was called
declare scanner      # the path of bin/branches, which writes those ranges to $OUTPUT
declare uses_ccache  # set if ccache may answer for the scanner, which it has as CCACHE_PREFIX
declare -a variables # as NAME=VALUE, with OUTPUT among them
declare -a compile   # the compiler and its arguments

set -e
cd "$folder"
export "${variables[@]}"

launcher=$scanner
if [[ $uses_ccache ]]; then
  launcher=$(type -p ccache || echo "$scanner")
fi
"$launcher" "${compile[@]}" &>/dev/null
cat "$OUTPUT"
