# Prints each of its arguments, such as -DTRACING=ON, that sets a variable which CMake did not use.
# CMake's output is in $PIPELINES_CMAKE_LOG, unless it is that of the configure step.

# unused_variables: prints the names that CMake's warning lists, one on a line.
unused_variables() {
  sed -n '/Manually-specified variables were not used/,/^[^ ]/s/^    //p' \
    "${PIPELINES_CMAKE_LOG:-.cell/state/configure.log}"
}

unused_variables | while read -r name; do
  for option in "$@"; do
    case ${option#-D} in
      "$name"=* | "$name":*) echo "$option" ;; # NAME=value, or NAME:TYPE=value
    esac
  done
done
