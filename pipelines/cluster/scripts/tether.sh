# Comes before a script that tether.py starts.

trap : HUP PIPE # the script must get to its end, even when nobody reads its output any more

# say WORD…: tells pipelines something.
say() {
  (echo "pipelines-says:$*")
}

# Returns when pipelines has closed our standard input, or has been silent for a minute.
wait_until_let_go() {
  while read -r -t 60; do
    :
  done
}
