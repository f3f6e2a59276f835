# A project's own packaging may install nothing, and still make a package.

# require_files: fails unless the paths on its input have a file that is no documentation.
require_files() {
  local files
  files=$(grep -vE '/$|/usr/share/(doc|licenses|lintian)/' || true)
  [[ $files == */* ]] || { echo 'error: the packages hold no file but documentation' && return 1; }
}

# require_files_in_debs PACKAGE…
require_files_in_debs() {
  local package
  for package; do dpkg-deb --fsys-tarfile "$package" | tar -t; done | require_files
}
