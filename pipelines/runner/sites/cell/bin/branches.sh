# branches COMPILER…: writes to $OUTPUT the lines that a compile lets through, for `untested`. It
# is ccache's way to the compiler, so that an unchanged file is not read twice.

# Where a compiler can leave macros alone, a branch among a macro's arguments shows too.
"$@" -w -E -dD -dI -fdirectives-only 2>/dev/null || "$@" -w -E -dD -dI || exit
spans=$(LC_ALL=C awk '
  function end_span() { if (first) printf "%d %d %s\n", first, last, file; first = 0 }
  /^# [0-9]+ "/ {
    end_span()
    line = $2; file = $0
    sub(/^# [0-9]+ "/, "", file); sub(/"[ 0-9]*$/, "", file)
    own = file !~ /^(<|\/usr\/)/
    if (own && !seen[file]++) print 0, 0, file
    next
  }
  own { if ($0 == "") end_span(); else { if (!first) first = line; last = line }; line++ }
  END { end_span() }' "${OUTPUT:?}") && echo "$spans" >"$OUTPUT"
