# Plays workflows, and prints a tar of the records. It starts beside src/, the sources with their
# workflows rewritten, and bin/, which has act and our scripts.
declare label repository
declare -a workflows # each is the event and the file's name, as in pull_request:ci.yml

# The programs that only record their calls. bash gives any other that is missing to record.sh too.
recorded=(
  apt apt-get apt-key aptitude add-apt-repository apt-add-repository dpkg update-alternatives
  dnf yum apk pacman zypper sudo curl wget tar unzip git sleep ldconfig python python3 pip pip3
  autoreconf autoconf automake aclocal autoheader libtoolize make gmake cmake ctest meson ninja
  cc c++ gcc g++ clang clang++ nvcc mpicc mpicxx mpirun mpiexec ccache docker
)

mkdir -p /play/records /play/tools
mv bin src /play
cd /play || exit
gcc -shared -fPIC -O1 -o bin/intercept.so bin/intercept.c -ldl
for name in "${recorded[@]}"; do
  ln -s ../bin/record.sh "tools/$name"
done

export HOME=/play/home
mkdir "$HOME"
git config --global user.name pipelines
git config --global user.email pipelines@localhost
git config --global safe.directory '*'
cd src || exit
git init -q -b main
git add -A
git commit -q --allow-empty -m base
git update-ref refs/remotes/origin/main HEAD
base=$(git rev-parse HEAD)
git commit -q --allow-empty -m change
head=$(git rev-parse HEAD)
git repack -q -a -d # so that each play has few files to link

cat >../event.json <<END
{"ref": "refs/heads/main", "before": "$base", "after": "$head", "commits": [{"id": "$head"}],
 "repository": {"default_branch": "main"}}
END
cat >../pull_request.json <<END
{"pull_request": {"number": 1, "draft": false, "labels": [],
                  "base": {"ref": "main", "sha": "$base"}, "head": {"ref": "change", "sha": "$head"}},
 "repository": {"default_branch": "main"}}
END
mv ../event.json ../push.json

for workflow in "${workflows[@]}"; do
  event=${workflow%%:*}
  name=${workflow#*:}
  ../bin/act "$event" --workflows ".github/workflows/$name" --eventpath "../$event.json" \
    --platform "$label=-self-hosted" --env "GITHUB_REPOSITORY=$repository" \
    --secret GITHUB_TOKEN=none --no-cache-server --action-offline-mode --quiet \
    --env-file /dev/null --secret-file /dev/null --var-file /dev/null --input-file /dev/null \
    2>&1 | grep -a '^Error' >"../records/$name.errors" || true
done
tar -C ../records -c .
