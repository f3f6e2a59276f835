# Kills the processes of a run on this node, and removes its folder and any partial copies.
declare folder

kill_marked "PIPELINES_LAUNCH=$folder"
while [[ $(marked "PIPELINES_KEEPER=$folder") ]]; do # keep-hooks.sh is running `after`
  sleep 0.2
done
kill_marked "PIPELINES_LAUNCH=$folder/hooks"
rm -rf "${folder:?}" "$folder".??????
