# Makes a Debian source package of a tarball, and then builds from that package alone.
declare name tarball own_rules control installer changelog

top=$PWD
work=$(mktemp -d)
mkdir "$work/sources"
cd "$work/sources" || exit
tar -xf "$tarball" --strip-components=1
if [[ $own_rules ]]; then
  rm -rf debian
  cp -a "${SOURCE_DIR:?}/debian" .
else
  mkdir debian
  echo "$control" >debian/control
  echo "$installer" >debian/install.sh
  printf '%s:\n\t%s\n' '#!/usr/bin/make -f'$'\n''%' 'dh $@ --buildsystem=none --without=autoreconf' \
    override_dh_auto_install "bash debian/install.sh \"\$(CURDIR)/debian/$name\"" \
    override_dh_shlibdeps 'dh_shlibdeps -- --ignore-missing-info' >debian/rules
  chmod +x debian/rules
fi
mkdir -p debian/source
[[ -e debian/source/format ]] || echo '3.0 (quilt)' >debian/source/format
eval "$changelog"
upstream=$(dpkg-parsechangelog -S Version | sed 's/^[0-9]*://; s/-[^-]*$//')
cp "$tarball" "../$(dpkg-parsechangelog -S Source)_$upstream.orig.tar.gz"
dpkg-source --build .

cd .. || exit
mkdir trial
dpkg-source --extract ./*.dsc trial/sources
(cd trial/sources && dpkg-buildpackage -b -us -uc)
require_files_in_debs trial/*.deb
mkdir "$top/.packages"
# The .dsc names its files, and GitHub would rename one that has a tilde.
tar -cf "$top/.packages/$(basename ./*.dsc .dsc).dsc.tar" --sort=name --owner=0 --group=0 \
  --mtime="@${SOURCE_DATE_EPOCH:?}" -- *.dsc *.tar.*
