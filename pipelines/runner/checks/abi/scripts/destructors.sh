# Prints the destructors of a library that someone has written, such as ~Point, one a line.
# Those that the compiler made, or that are `= default`, are left out.
declare library

readelf --debug-dump=info "$library" | awk '
  # A new entry starts, so the one before it is complete.
  /DW_TAG/ {
    if (name) print name
    name = ""
  }
  /DW_AT_name.*: ~/ { name = $NF }
  /DW_AT_(defaulted|artificial)/ { name = "" }
'
