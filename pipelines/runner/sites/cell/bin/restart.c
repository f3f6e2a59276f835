/*
 * Preloaded into a job's programs, this starts each one that lies under ROOT again, by LAUNCHER.
 * So it makes no difference what calls a test: make, CTest, libtool's wrapper or another test.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

__attribute__((constructor)) static void restart(int count, char **words)
{
    char program[PATH_MAX], named[PATH_MAX], root[PATH_MAX], *command[count + 2];
    const char *last = getenv("PIPELINES_RESTARTED"), *preloaded = getenv("LD_PRELOAD");
    if (!count || !realpath(ROOT, root) || !realpath("/proc/self/exe", program)
        || strncmp(program, root, strlen(root)) || program[strlen(root)] != '/'
        || !strcmp(strrchr(program, '/'), "/conftest"))
        return;
    unsetenv("PIPELINES_RESTARTED");
    if (last || getenv("PIPELINES_SUPERVISED") || (preloaded && strstr(preloaded, "/vgpreload_")))
        return; /* a test may start valgrind by itself */
    setenv("PIPELINES_RESTARTED", program, 1);
    memcpy(command + 1, words, (size_t)(count + 1) * sizeof *words);
    if (!strchr(*words, '/') || !realpath(*words, named) || strcmp(named, program))
        command[1] = program;
    execv(command[0] = LAUNCHER, command);
    _exit(127);
}
