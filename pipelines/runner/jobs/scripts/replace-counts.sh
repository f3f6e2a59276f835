# replace-counts ROOT: puts the coverage counts of one node, from counts.tgz, beside the objects of
# the build tree at ROOT, which is the current folder. Programs on the node wrote each file under
# the whole path that its object has here.
set -e
root=$1

find build -name '*.gcda' -delete
rm -rf counts
mkdir -p "counts$root"
tar -C counts -xf counts.tgz
cp -R "counts$root/." .
