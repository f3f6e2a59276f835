# Makes binary Debian packages of the sources, and puts them in .packages/.
declare name version
declare target             # the architecture of a cross build, or empty
declare has_debian_control # set if the project has packaging of its own
declare control            # the text of debian/control, for a project that has none
declare install_script changelog_script generated_script

output=$PWD/.packages
mkdir .packages
if [[ $target ]]; then
  eval "$(dpkg-architecture -s -a "$target")"
fi

cd "${SOURCE_DIR:?}" || exit
if [[ $has_debian_control ]]; then
  eval "$generated_script"
  eval "$changelog_script"
  # Binary packages only, unsigned, and with no check of the build dependencies.
  build_options=(-b -us -uc -d)
  if [[ $target ]]; then
    build_options+=(-a "$target")
  fi
  dpkg-buildpackage "${build_options[@]}"
  require_files_in_debs ../*.deb
  mv ../*.deb "$output"
  exit
fi

# The project has no packaging, so one package gets all that it installs.
work=$(mktemp -d)
package_root=$work/debian/$name
bash -c "$install_script" install "$package_root"
cd "$work" || exit
mkdir "$package_root/DEBIAN"
echo "$control" >debian/control
eval "$changelog_script"

# Find the dynamically linked files, and write a line of shlibs for each library among them:
# "(SONAME) Library soname: [libfoo.so.1]" gives "libfoo 1 NAME (>= VERSION)".
linked_files=()
while IFS= read -rd '' file; do
  if ! dynamic_section=$(readelf -d "$file" 2>/dev/null); then
    continue
  fi
  if [[ $dynamic_section == *NEEDED* || $dynamic_section == *SONAME* ]]; then
    linked_files+=("$file")
    sed -nE "s/.*\(SONAME\).*\[(.*)\.so\.(.*)\]/\1 \2 $name (>= $version)/p" \
      <<<"$dynamic_section" >>shlibs
  fi
done < <(find "$package_root" -type f -print0 | sort -z)

if [[ -s shlibs ]]; then
  sort -u shlibs >"$package_root/DEBIAN/shlibs"
  echo 'activate-noawait ldconfig' >"$package_root/DEBIAN/triggers"
fi

if ((${#linked_files[@]} > 0)); then
  shlibdeps_options=()
  if [[ ${CUDA_HOME:-} ]]; then
    # No Debian package has CUDA's libraries as the cell has them.
    shlibdeps_options+=(--ignore-missing-info "-l$CUDA_HOME/lib64" "-l$CUDA_HOME/lib64/stubs")
  fi
  shlibdeps_options+=("-x$name") # The package must not depend on itself.
  dpkg-shlibdeps "${shlibdeps_options[@]}" "${linked_files[@]}"
fi

(
  cd "$package_root" || exit
  find . -path ./DEBIAN -prune -o -type f -printf '%P\0' | sort -z | xargs -0 md5sum
) >"$package_root/DEBIAN/md5sums"

if [[ -d $package_root/etc ]]; then
  (
    cd "$package_root" || exit
    find etc -type f -printf '/%p\n' | sort
  ) >"$package_root/DEBIAN/conffiles"
fi

dpkg-gencontrol "-P$package_root"
dpkg-deb --root-owner-group --build "$package_root" "$output"
