# Has the compiler evaluate one expression. Prints its kind, and then the header of an object file
# and the bytes of the value, as readelf shows them. It fails if the expression is no constant.
#
# Inputs: the array $compile is the compiler with its flags, and $includes is the source that
# includes the headers.
declare includes expression
declare -a compile

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# try KIND TYPE SUFFIX INITIALISER: ends the script if the expression can be stored in this way.
try() {
  printf '%s\n__attribute__((used, section(".pipelines_value"))) static const %s %s = %s;\n' \
    "$includes" "$2" "pipelines_value$3" "$4" >"$work/unit"
  "${compile[@]}" -c "$work/unit" -o "$work/unit.o" 2>/dev/null || return
  # With a relocation, the value is an address, or is worked out when the program starts.
  if [[ $(readelf --wide --relocs "$work/unit.o") != *pipelines_value* ]]; then
    echo "$1"
    readelf --file-header --hex-dump=.pipelines_value "$work/unit.o"
    exit
  fi
}

try integer 'long long' '' "($expression) | 0"
try bytes 'long double' '[]' "$expression" # a list in braces, which as text would lose its high bytes
try text char '[]' "$expression"
try real double '' "($expression) * 1.0"
try integer 'long long' '' "(long long)($expression)" # a pointer, or an `enum class`
try bytes "__typeof__($expression)" '' "$expression"
exit 1
