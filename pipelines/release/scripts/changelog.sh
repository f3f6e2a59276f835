# Adds an entry for this release to debian/changelog in the current folder, appends the revision and
# the distro to $version, and sets the options of the package's build.
# Evaluate it outside any function, where `declare` would hide the inputs.
declare version maintainer
: "${SOURCE_DATE_EPOCH:?}"

# shellcheck disable=SC1091
distro=$(. /etc/os-release && echo "${ID:-}${VERSION_ID:-}")
version+=-1+$distro # as in 1.2.0-1+debian13

last_version=''
earlier_entries=''
if [[ -f debian/changelog ]]; then
  last_version=$(dpkg-parsechangelog -S Version)
  earlier_entries=$(<debian/changelog)
  # Keep the epoch, the 2 of 2:1.0-1. Without it, the new version would sort before the old.
  if [[ $last_version == *:* ]]; then
    version=${last_version%%:*}:$version
  fi
fi

# An entry that the project has written for this very release stays as it is.
last_without_revision=${last_version%-*}
new_without_revision=${version%%-1+*}
if [[ $last_without_revision != "$new_without_revision" ]]; then
  cat >debian/changelog <<EOF
$(sed -n 's/^Source: *//p' debian/control) ($version) unstable; urgency=medium

  * New release.

 -- $maintainer  $(date -uRd "@$SOURCE_DATE_EPOCH")

$earlier_entries
EOF
fi

if [[ -e debian/changelog.in ]]; then # or the package's own configure would undo this entry
  cp debian/changelog debian/changelog.in
fi

export DEB_BUILD_OPTIONS="nocheck noautodbgsym parallel=${PIPELINES_JOBS:?}"
