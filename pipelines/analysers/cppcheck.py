"""cppcheck, with the project's own suppressions and its .cppcheck project file."""

from pipelines.analysers import Analyser

_COMMAND = r"""
shopt -s nullglob dotglob
project=$COMMANDS
options=(-j "$PIPELINES_JOBS" --enable=warning,portability --inline-suppr --library=posix)
options+=(--library=gnu --template='{file}:{line}:{column}: {severity}: {message} [{id}]')
for file in *cppcheck*suppress* *.cppcheck; do
  if grep -q '<project' "$file"; then
    ! grep -q '<addon>' "$file" || options+=(--enable=style)
    project=$PWD/pipelines-project.cppcheck
    sed "/<importproject>/d; s|</project>|<importproject>$COMMANDS</importproject>&|" "$file" \
      >"$project"
  elif grep -q '<suppressions' "$file"; then
    options+=("--suppress-xml=$file")
  else
    options+=("--suppressions-list=$file")
  fi
done
# It passes over these two flags, and so over the code that their macros let through.
sed -i "s|\"-isystem${PWD%/*}/|\"-I${PWD%/*}/|" "$COMMANDS"
while IFS= read -r header; do
  [[ ! -f $header || $header == *pch* ]] || options+=("--include=$header")
done < <(grep -A 2 '"-include"' "$COMMANDS" | sed -n 's|^ *"\([^-].*\)",*$|\1|p' | sort -u)
# It knows none of the macros with which a compiler describes the machine.
"$CC" -dM -E -x c /dev/null |
  grep -E '^#define (__(GNUC|linux|x86_64|aarch64|i386|ELF|SIZEOF|BYTE_ORDER|ORDER)\w*) ' \
    >"$COMMANDS.h"
cppcheck "${options[@]}" --include="$COMMANDS.h" --project="$project" 2>&1 |
  sed -E '/: information: |% done$/d; s/: (portability|style|performance): /: warning: /'
"""

CPPCHECK = Analyser(
    packages={"apt": ("cppcheck",), "dnf": ("cppcheck",)},
    command=_COMMAND,
    gave_up=frozenset(
        [
            "cppcheckError",
            "internalAstError",
            "internalError",
            "preprocessorErrorDirective",
            "syntaxError",
            "unknownMacro",
        ]
    ),
)
