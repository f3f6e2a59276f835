# Loads a shared library with dlopen. If that fails, it prints the loader's message and no more.
declare library
declare binding # RTLD_NOW or RTLD_LAZY

set -e
cd "$(mktemp -d)"
cat >load.c <<'END'
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>
int main(int count, char **words)
{
    if (dlopen(words[1], HOW))
        _exit(0);
    fputs(dlerror(), stderr);
    _exit(1);
}
END
"$CC" -w -DHOW="$binding" load.c -ldl
# With exec, bash adds no words of its own if the library crashes.
exec ./a.out "$library"
