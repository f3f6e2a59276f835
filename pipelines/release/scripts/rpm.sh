# Makes a source RPM of a tarball, and then binary RPMs from that package alone. Puts one or the
# other in .packages/.
declare tarball
declare spec           # the text of the .spec file
declare spec_folder    # where the project's own spec lies, from the top of the sources
declare install_script # empty if the spec is the project's own
declare shipped_folder # the folder of rpmbuild's whose packages are wanted: RPMS or SRPMS
declare generated_spec # the name of the spec that the build may have made of a template
declare is_rpm_based version

output=$PWD/.packages
work=$(mktemp -d)
mkdir -p "$work/SOURCES" "$work/sources" .packages
echo "$spec" >"$work/package.spec"
if [[ $generated_spec ]]; then
  generated=$(find "${BUILD_DIR:?}" -name "$generated_spec" -print -quit)
  if [[ $generated ]]; then
    sed -E "0,/^(Version:\s*).*/I s//\1$version/" "$generated" >"$work/package.spec"
  fi
fi

rpmbuild_options=(
  --define "_topdir $work"
  --define "_buildhost pipelines"
  --define "use_source_date_epoch_as_buildtime 1"
)
# Only an RPM distro has a database of what is installed.
if [[ ! $is_rpm_based ]]; then
  rpmbuild_options+=(--nodeps)
fi

parsed_spec=$(rpmspec --parse "$work/package.spec")

# The name that the spec gives its tarball: a-1.0.tar.gz in "Source0: https://host/a-1.0.tar.gz".
tarball_name=$(sed -nE 's|^Source0?:\s*(\S*/)?(\S+).*|\2|Ip' <<<"$parsed_spec")
if [[ ! $tarball_name ]]; then
  echo "error: the spec has no Source0"
  exit 1
fi

# The folder that the spec expects in the tarball: a-1.0 in "%setup -n a-1.0", or in "cd 'a-1.0'",
# to which some versions of rpm expand that line.
top_folder=$(sed -nE "s/^(%(auto)?setup.* -n *|cd ')([^ '\/][^ ']*).*/\3/p" <<<"$parsed_spec" | head -n 1)
if [[ ! $top_folder ]]; then
  top_folder=$(rpmspec --query --srpm --queryformat '%{name}-%{version}' "$work/package.spec")
fi

# Pack the sources again, under those two names.
mkdir -p "$work/sources/$top_folder"
tar -C "$work/sources/$top_folder" -xf "$tarball" --strip-components=1
tar -C "$work/sources" -caf "$work/SOURCES/$tarball_name" --sort=name --owner=0 --group=0 "$top_folder"

if [[ $install_script ]]; then
  echo "$install_script" >"$work/SOURCES/install.sh"
fi

# Patches and further sources, as in "Patch0: fix.patch" or "Source1: a.conf", lie beside the spec.
sed -nE 's|^(Source[1-9][0-9]*\|Patch[0-9]*):\s*(\S*/)?(\S+).*|\3|Ip' <<<"$parsed_spec" |
  while read -r extra_source; do
    if [[ ! -e $work/SOURCES/$extra_source ]]; then
      cp "${SOURCE_DIR:?}/$spec_folder/$extra_source" "$work/SOURCES"
    fi
  done

rpmbuild "${rpmbuild_options[@]}" -bs "$work/package.spec"

# With the sources gone, the rebuild proves that the source RPM is complete.
rm -rf "$work/SOURCES"
rpmbuild "${rpmbuild_options[@]}" --nocheck --define 'debug_package %{nil}' --rebuild "$work"/SRPMS/*.src.rpm

# Each line is as in `ls -l`, so that of a folder starts with d.
listing_format='[%{FILEMODES:perms} %{FILENAMES}\n]'
find "$work/RPMS" -name '*.rpm' -exec rpm --query --package --queryformat "$listing_format" {} + |
  sed '/^d/d' |
  require_files

find "$work/$shipped_folder" -name '*.rpm' -exec cp -t "$output" {} +
