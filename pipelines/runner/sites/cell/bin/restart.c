/*
 * Starts each of the project's programs again under a tool such as valgrind. Supervisor in
 * checks/instruments/base.py preloads it into every program of a job, so it makes no difference
 * what calls a test: make, CTest, libtool's wrapper or another test.
 *
 * It is compiled with two macros. ROOT is the folder under which the project's programs lie, and
 * LAUNCHER is the script that runs its arguments under the tool.
 */
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Says whether a program, given by its real path, lies under ROOT and is no probe of configure. */
static bool belongs_to_project(const char *program)
{
    char root[PATH_MAX];
    size_t length;

    if (!realpath(ROOT, root))
        return false;
    length = strlen(root);
    if (strncmp(program, root, length) != 0 || program[length] != '/')
        return false;
    return strcmp(strrchr(program, '/'), "/conftest") != 0;
}

/* Says whether this process already runs under a tool. A test may start valgrind by itself. */
static bool is_supervised(void)
{
    const char *preloaded = getenv("LD_PRELOAD");

    if (getenv("PIPELINES_SUPERVISED"))
        return true;
    return preloaded && strstr(preloaded, "/vgpreload_");
}

/* Says whether a name, as in argv[0], is a path that leads to the program. */
static bool leads_to(const char *name, const char *program)
{
    char real_path[PATH_MAX];

    return strchr(name, '/') && realpath(name, real_path) && strcmp(real_path, program) == 0;
}

/* The C library gives a constructor the same arguments as main. */
__attribute__((constructor)) static void restart(int argc, char **argv)
{
    char program[PATH_MAX];
    char *command[argc + 2]; /* LAUNCHER, the arguments, and NULL */
    bool was_restarted;

    if (argc == 0 || !realpath("/proc/self/exe", program) || !belongs_to_project(program))
        return;

    /* The variable is meant for this process alone, as its children must be restarted too. */
    was_restarted = getenv("PIPELINES_RESTARTED") != NULL;
    unsetenv("PIPELINES_RESTARTED");
    if (was_restarted || is_supervised())
        return;
    setenv("PIPELINES_RESTARTED", program, 1);

    command[0] = LAUNCHER;
    memcpy(command + 1, argv, (size_t)(argc + 1) * sizeof *argv);
    /* The program keeps the name that it was called by, if the tool can find it by that name. */
    if (!leads_to(argv[0], program))
        command[1] = program;
    execv(LAUNCHER, command);
    _exit(127);
}
