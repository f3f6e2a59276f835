# Installs the build dependencies of an RPM spec, while the image of the package's job is built.
declare spec # the text of the .spec file

echo "$spec" >package.spec
dnf builddep -y package.spec
