# Runs cppcheck on every compile command. Runs in the source folder.
declare COMMANDS # the path of compile_commands.json, which this script edits
declare CC PIPELINES_JOBS

shopt -s nullglob dotglob

project=$COMMANDS
options=(
  -j "$PIPELINES_JOBS"
  '--enable=warning,portability'
  --inline-suppr
  --library=posix
  --library=gnu
  '--template={file}:{line}:{column}: {severity}: {message} [{id}]'
)

# use_project_file FILE: has cppcheck read a copy of this project file that imports our commands.
use_project_file() {
  local file=$1
  if grep -q '<addon>' "$file"; then
    options+=(--enable=style)
  fi
  project=$PWD/pipelines-project.cppcheck
  sed -e '/<importproject>/d' \
    -e "s|</project>|<importproject>$COMMANDS</importproject>&|" \
    "$file" >"$project"
}

# forced_headers: prints each header that a compile command names after -include, once.
forced_headers() {
  grep -A 2 '"-include"' "$COMMANDS" |
    sed -n 's|^ *"\([^-].*\)",*$|\1|p' |
    sort -u
}

# Take up the project's own project file and suppressions.
for file in *cppcheck*suppress* *.cppcheck; do
  if grep -q '<project' "$file"; then
    use_project_file "$file"
  elif grep -q '<suppressions' "$file"; then
    options+=("--suppress-xml=$file")
  else
    options+=("--suppressions-list=$file")
  fi
done

# cppcheck passes over -isystem and -include, and so over the code that their macros let through.
sed -i "s|\"-isystem${PWD%/*}/|\"-I${PWD%/*}/|" "$COMMANDS"
while IFS= read -r header; do
  if [[ -f $header && $header != *pch* ]]; then
    options+=("--include=$header")
  fi
done < <(forced_headers)

# cppcheck knows none of the macros with which a compiler describes the machine.
machine_macros=$COMMANDS.h
"$CC" -dM -E -x c /dev/null |
  grep -E '^#define (__(GNUC|linux|x86_64|aarch64|i386|ELF|SIZEOF|BYTE_ORDER|ORDER)\w*) ' \
    >"$machine_macros"

# Drop notes and progress, and give cppcheck's own severities the name that compilers use.
cppcheck "${options[@]}" --include="$machine_macros" --project="$project" 2>&1 |
  sed -E -e '/: information: |% done$/d' -e 's/: (portability|style|performance): /: warning: /'
