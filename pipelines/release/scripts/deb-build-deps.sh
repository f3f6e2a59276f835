# Installs what the debian/control under the current folder needs in order to build.
cd "$(dirname "$(find "$PWD" -name debian)")" || exit
if [[ ! -e debian/control ]]; then
  # configure has not yet made it of its template, so the placeholders get any name, or nothing.
  placeholder='@[A-Za-z0-9_]+@'
  sed -E "/^(Source|Package):/ s/$placeholder/any/g; s/$placeholder//g" debian/control.* >control
  mv control debian
fi
apt-get update
apt-get build-dep -y --no-install-recommends -P nocheck "$PWD"
