# Succeeds if a compile reads a header of the cell's CUDA, by asking the compiler for its headers.
declare folder cuda_home
declare -a compile # the command, without the flags that name its outputs

cd "$folder" || exit
headers=$("${compile[@]}" -M 2>/dev/null) || exit
if [[ -e $cuda_home/include/stdio.h ]]; then
  # CUDA lies among the system's own headers, so only its names can tell.
  grep -qE "$cuda_home/include/(cuda[a-z_]*|driver_types|nvml|nccl)\.h" <<<"$headers"
else
  # The project may reach the folder by a link, such as /usr/local/cuda.
  tr ' ' '\n' <<<"$headers" | grep -e / | xargs -r -d '\n' dirname | sort -u |
    xargs -r -d '\n' realpath -q | sed 's|$|/|' | grep -F "$(realpath "$cuda_home/include")/"
fi
