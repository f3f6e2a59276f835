# Prints each of its arguments, such as MPI=1, that sets a variable which nothing mentions: neither a
# makefile that make has read, nor one of make's own rules, nor a script. make itself takes any
# NAME=value in silence. This runs after the build, in the folder above build/.
#
# $PIPELINES_MAKE_NOTES names the notes that each make has left; see make.py.
# $PIPELINES_SCRIPTS lists the scripts that the build ran, one on a line. Without it, all count.
declare PIPELINES_MAKE_NOTES

assignment='^([A-Za-z_][A-Za-z0-9_]*)[+:?]*=' # MPI=1, CFLAGS+=-g

list_scripts() {
  if [[ ${PIPELINES_SCRIPTS+set} ]]; then
    printf '%s\n' "$PIPELINES_SCRIPTS"
  else
    grep -rlI -m 1 '^#!' build
  fi
}

# Prints the text in which a variable may be used, without comments.
print_rules() {
  env -i PATH="$PATH" make --print-data-base --file /dev/null 2>/dev/null
  { sed -n 's/^makefile //p' "$PIPELINES_MAKE_NOTES" && list_scripts; } | sort -u | xargs -r -d '\n' cat
}

# may_be_computed NAME: succeeds if the rules on standard input put together a name like this one,
# as $(WITH_$(feature)) does WITH_ZLIB.
may_be_computed() {
  # shellcheck disable=SC2016
  local glob reference='\$([({]\w+[)}]|[0-9*@])'
  while read -r glob; do
    # shellcheck disable=SC2053 # it is meant as a pattern
    if [[ $1 == $glob ]]; then
      return 0
    fi
  done < <(grep -oE "\w{2,}$reference\w*|$reference\w{2,}" | sed -E "s/$reference/*/" | sort -u)
  return 1
}

# list_unmentioned OPTION…: prints those whose variable is not in the rules.
list_unmentioned() {
  local option name rules
  rules=$({ print_rules 2>/dev/null || true; } | tr -d '\0' | sed 's/\(^\|[[:space:]]\)#.*//')
  for option; do
    [[ $option =~ $assignment ]] || continue
    name=${BASH_REMATCH[1]}
    if ! grep -qw -e "$name" <<<"$rules" && ! may_be_computed "$name" <<<"$rules"; then
      echo "$option"
    fi
  done
}

if [[ $(list_unmentioned "$@") ]]; then
  # A variable may be for the tests alone. A dry run reads their makefiles.
  (cd build && make --dry-run --keep-going "$@" check test) &>/dev/null || true
  list_unmentioned "$@"
fi
