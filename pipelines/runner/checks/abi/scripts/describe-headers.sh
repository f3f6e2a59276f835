# Compiles some installed headers, and prints what a user of them would get. It fails if they do not
# compile. The output has three parts, each after a line that starts with "== pipelines":
#   files       the headers that were read, as a rule for make
#   expansions  what each macro expands to
#   dwarf       the debug information, which has the enumerators and the `const` variables
#
# Inputs: the array $compile is the compiler with its flags, and $includes is the source that
# includes the headers. The file $questions names each macro.
declare includes questions
declare -a compile

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
printf '%s' "$includes" >"$work/unit"

keep_unused=(-fno-eliminate-unused-debug-types)
if [[ $("${compile[0]}" --version) == *clang* ]]; then
  keep_unused+=(-femit-all-decls)
fi
"${compile[@]}" "${keep_unused[@]}" -g -MD -MF "$work/files" -c "$work/unit" -o "$work/unit.o" || exit

echo '== pipelines files'
cat "$work/files"
echo '== pipelines expansions'
# A macro may be poisoned, which is an error that spoils no other answer.
cat "$work/unit" "$questions" | "${compile[@]}" -E -P - 2>/dev/null
echo '== pipelines dwarf'
readelf --wide --debug-dump=info "$work/unit.o"
