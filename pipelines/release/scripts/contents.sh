# Defines the checks that packages are not empty, and goes before the script of each kind of package.
# A project's own packaging may install nothing, and still make a package.

# require_files: reads one path a line, and fails if all are folders or documentation.
require_files() {
  local files
  files=$(grep -vE '/$|/usr/share/(doc|licenses|lintian)/' || true)
  if [[ $files != */* ]]; then
    echo 'error: the packages hold no file but documentation'
    return 1
  fi
}

# require_files_in_debs PACKAGE…: fails if these .deb files together hold only documentation.
require_files_in_debs() {
  local package
  for package in "$@"; do
    dpkg-deb --fsys-tarfile "$package" | tar -t
  done | require_files
}
