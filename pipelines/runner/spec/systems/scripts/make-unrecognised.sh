# Prints each of its arguments, such as MPI=1, that sets a variable which no makefile mentions.
# make itself takes any NAME=value in silence.

assignment='^([A-Za-z_][A-Za-z0-9_]*)[+:?]*=' # MPI=1, CFLAGS+=-g
used_by_built_in_rules='^((C|CXX|CPP|LD|AR)FLAGS|LDLIBS|AR|SHELL)$'

# is_mentioned NAME: succeeds if a file that make may read has this word.
is_mentioned() {
  # What is opened here counts as used by the build, so the likely files come first.
  grep -rqIw --include=*[Mm]akefile* --include=*.mk -e "$1" src ||
    grep -rqIw --exclude-dir=.git --exclude=*.{yaml,yml,md,c,h,cc,cpp,cu} -e "$1" src build
}

for option in "$@"; do
  if [[ ! $option =~ $assignment ]]; then
    continue
  fi
  name=${BASH_REMATCH[1]}
  if [[ ! $name =~ $used_by_built_in_rules ]] && ! is_mentioned "$name"; then
    echo "$option"
  fi
done
