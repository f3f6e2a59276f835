# Makes Debian packages of the sources in this folder.
declare name version target own_rules control installer changelog

top=$PWD
mkdir .packages
[[ ! $target ]] || eval "$(dpkg-architecture -s -a "$target")"
if [[ $own_rules ]]; then
  eval "$changelog"
  dpkg-buildpackage -b -us -uc -d ${target:+-a "$target"}
  require_files_in_debs ../*.deb
  mv ../*.deb .packages
  exit
fi

work=$(mktemp -d)
files=$work/debian/$name
bash -c "$installer" install "$files"
cd "$work" || exit
mkdir "$files/DEBIAN"
echo "$control" >debian/control
eval "$changelog"
linked=()
while IFS= read -rd '' file; do
  dynamic=$(readelf -d "$file" 2>/dev/null) && [[ $dynamic == *NEEDED* || $dynamic == *SONAME* ]] || continue
  linked+=("$file")
  sed -nE "s/.*\(SONAME\).*\[(.*)\.so\.(.*)\]/\1 \2 $name (>= $version)/p" <<<"$dynamic" >>shlibs
done < <(find "$files" -type f -print0 | sort -z)
if [[ -s shlibs ]]; then
  sort -u shlibs >"$files/DEBIAN/shlibs"
  echo 'activate-noawait ldconfig' >"$files/DEBIAN/triggers"
fi
# No Debian package has CUDA's libraries as the cell has them.
((${#linked[@]} == 0)) ||
  dpkg-shlibdeps ${CUDA_HOME:+--ignore-missing-info "-l$CUDA_HOME/lib64" "-l$CUDA_HOME/lib64/stubs"} \
    "-x$name" "${linked[@]}"
(cd "$files" && find . -path ./DEBIAN -prune -o -type f -printf '%P\0' | sort -z | xargs -0 md5sum) >"$files/DEBIAN/md5sums"
[[ ! -d $files/etc ]] || (cd "$files" && find etc -type f -printf '/%p\n' | sort) >"$files/DEBIAN/conffiles"
dpkg-gencontrol "-P$files"
dpkg-deb --root-owner-group --build "$files" "$top/.packages"
