# Makes a source RPM of a tarball, and then binary ones from that package alone.
declare tarball spec beside_spec installer keeps is_rpm_based

top=$PWD
work=$(mktemp -d)
mkdir -p "$work"/{SOURCES,sources} .packages
echo "$spec" >"$work/package.spec"
rpm=(--define "_topdir $work" --define "_buildhost pipelines" --define "use_source_date_epoch_as_buildtime 1")
# Only an RPM distro has a database of what is installed.
[[ $is_rpm_based ]] || rpm+=(--nodeps)

# The spec says what its tarball is called, and which folder is in it.
parsed=$(rpmspec --parse "$work/package.spec")
file=$(sed -nE 's|^Source0?:\s*(\S*/)?(\S+).*|\2|Ip' <<<"$parsed")
[[ $file ]] || { echo "error: the spec has no Source0" && exit 1; }
folder=$(sed -nE "s/^(%(auto)?setup.* -n *|cd ')([^ '\/][^ ']*).*/\3/p" <<<"$parsed" | head -n 1)
folder=${folder:-$(rpmspec --query --srpm --queryformat '%{name}-%{version}' "$work/package.spec")}
mkdir -p "$work/sources/$folder"
tar -C "$work/sources/$folder" -xf "$tarball" --strip-components=1
tar -C "$work/sources" -caf "$work/SOURCES/$file" --sort=name --owner=0 --group=0 "$folder"
[[ ! $installer ]] || echo "$installer" >"$work/SOURCES/install.sh"
# Its patches and further sources lie beside it.
sed -nE 's|^(Source[1-9][0-9]*\|Patch[0-9]*):\s*(\S*/)?(\S+).*|\3|Ip' <<<"$parsed" | while read -r other; do
  [[ -e $work/SOURCES/$other ]] || cp "${SOURCE_DIR:?}/$beside_spec/$other" "$work/SOURCES"
done
rpmbuild "${rpm[@]}" -bs "$work/package.spec"

rm -rf "$work/SOURCES"
rpmbuild "${rpm[@]}" --nocheck --define 'debug_package %{nil}' --rebuild "$work"/SRPMS/*.src.rpm
find "$work/RPMS" -name '*.rpm' -exec rpm --query --package --queryformat '[%{FILEMODES:perms} %{FILENAMES}\n]' {} + |
  sed '/^d/d' | require_files
find "$work/$keeps" -name '*.rpm' -exec cp -t "$top/.packages" {} +
