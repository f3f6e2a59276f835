# Makes a Debian source package of a tarball, builds from that package alone, and puts it in
# .packages/.
declare name tarball
declare has_debian_control # set if the project has packaging of its own
declare control            # the text of debian/control, for a project that has none
declare install_script changelog_script generated_script

# print_rule TARGET COMMAND: prints a rule of a makefile.
print_rule() {
  printf '%s:\n\t%s\n' "$1" "$2"
}

# Prints a debian/rules that leaves the whole build to debian/install.sh.
print_debian_rules() {
  echo '#!/usr/bin/make -f'
  print_rule % 'dh $@ --buildsystem=none --without=autoreconf'
  print_rule override_dh_auto_install "bash debian/install.sh \"\$(CURDIR)/debian/$name\""
  print_rule override_dh_shlibdeps 'dh_shlibdeps -- --ignore-missing-info'
}

output=$PWD/.packages
work=$(mktemp -d)
mkdir "$work/sources"
cd "$work/sources" || exit
tar -xf "$tarball" --strip-components=1

if [[ $has_debian_control ]]; then
  # The tarball may lack debian/, or hold only a part of it.
  rm -rf debian
  cp -a "${SOURCE_DIR:?}/debian" .
  eval "$generated_script"
else
  mkdir debian
  echo "$control" >debian/control
  echo "$install_script" >debian/install.sh
  print_debian_rules >debian/rules
  chmod +x debian/rules
fi
mkdir -p debian/source
if [[ ! -e debian/source/format ]]; then
  echo '3.0 (quilt)' >debian/source/format
fi
eval "$changelog_script"

# The version without its epoch and revision: 1.0 for 2:1.0-1+debian13.
upstream_version=$(dpkg-parsechangelog -S Version | sed 's/^[0-9]*://; s/-[^-]*$//')
cp "$tarball" "../$(dpkg-parsechangelog -S Source)_$upstream_version.orig.tar.gz"
dpkg-source --build .

# Prove that the source package is complete.
cd .. || exit
mkdir trial
dpkg-source --extract ./*.dsc trial/sources
(
  cd trial/sources || exit
  dpkg-buildpackage -b -us -uc
)
require_files_in_debs trial/*.deb

# The files ship in one tar, since the .dsc names them and GitHub would rename one that has a tilde.
mkdir "$output"
tar -cf "$output/$(basename ./*.dsc .dsc).dsc.tar" --sort=name --owner=0 --group=0 \
  --mtime="@${SOURCE_DATE_EPOCH:?}" -- *.dsc *.tar.*
