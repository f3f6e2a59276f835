# branches COMPILER ARGUMENT…: finds the lines that a compile lets through its #if branches, for the
# check for untested code (checks/untested/lines.py). That check has ccache call this in place of
# the compiler, so that an unchanged file is not read twice.
#
# The arguments send the preprocessor's output to the file $OUTPUT. This then replaces it with a
# line "FIRST LAST PATH" for each span of lines that got through, and "0 0 PATH" for each file read.

# print_spans FILE: reads a preprocessor's output, and prints the spans of the project's own files.
print_spans() {
  LC_ALL=C awk '
    function end_span() {
      if (first) printf "%d %d %s\n", first, last, file
      first = 0
    }

    # A line marker says where the next line comes from, as in: # 12 "src/a.c" 2
    /^# [0-9]+ "/ {
      end_span()
      line = $2
      file = $0
      sub(/^# [0-9]+ "/, "", file)
      sub(/"[ 0-9]*$/, "", file)
      is_own = file !~ /^(<|\/usr\/)/  # not <built-in>, and not a system header
      if (is_own && !seen[file]++) print 0, 0, file
      next
    }

    is_own {
      if ($0 == "") {
        end_span()
      } else {
        if (!first) first = line
        last = line
      }
      line++
    }

    END { end_span() }' "$1"
}

# Where a compiler can leave macros alone, a branch among a macro's arguments shows too.
if ! "$@" -w -E -dD -dI -fdirectives-only 2>/dev/null; then
  "$@" -w -E -dD -dI || exit
fi
spans=$(print_spans "${OUTPUT:?}") || exit
echo "$spans" >"$OUTPUT"
