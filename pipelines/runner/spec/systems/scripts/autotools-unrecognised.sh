# Prints each option that configure warned of, and that no configure script of the project has.
# A project with sub-projects turns the warning off, since an option may be meant for one of them.
# We turn it back on, and so must pass over the options that some configure script does list.

# warned_options: prints the options that configure's log calls unrecognised, one on a line.
warned_options() {
  { grep -as 'WARNING: unrecognized options:' .cell/state/configure.log || true; } |
    sed 's/.*options://' |
    tr -s ', ' '\n' |
    sort -u
}

warned_options | while read -r option; do
  if [[ ! $option ]]; then
    continue
  fi
  # A configure script lists --disable-foo-bar as enable_foo_bar, on a line of its own.
  name=$(echo "${option#--}" | sed 's/^disable-/enable-/; s/^without-/with-/; s/[-+.]/_/g')
  if ! grep -rqx --include=configure -e "$name" src; then
    echo "$option"
  fi
done
