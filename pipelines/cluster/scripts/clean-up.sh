# Kills the processes of a launch on this node, and removes its folder and any partial copies.
declare folder
declare launch_variable # NAME=VALUE, as in the environment of each of those processes

# shellcheck disable=SC2013 # these paths hold no spaces
for environ in $(grep -lzxF "$launch_variable" /proc/[0-9]*/environ 2>/dev/null); do
  pid=${environ//[^0-9]/}
  kill -KILL "$pid" 2>/dev/null
done
rm -rf "$folder" "$folder".??????
