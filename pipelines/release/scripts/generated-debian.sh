# Adds to debian/ in the current folder the files that the build has made of its templates.
if [[ -d ${BUILD_DIR:?}/debian ]]; then
  cp -a "$BUILD_DIR/debian/." debian
fi
if compgen -G 'debian/control.*' >/dev/null && [[ ! -e debian/control ]]; then
  echo "error: debian/ has a template of control, but the build did not make debian/control of it"
  exit 1
fi
if [[ -e debian/rules ]]; then
  chmod +x debian/rules
fi
