/*
 * Starts each of the project's programs again under a tool such as valgrind. Supervisor in
 * checks/instruments/preloading.py preloads it into every program of a job, so it makes no
 * difference what calls a test: make, CTest, libtool's wrapper or another test.
 *
 * A program of the system may load a plugin of the project's. That shows only when it is too late
 * to start again, so such a *host* is noted, and is started under the tool in the job's next run.
 *
 * It is compiled with these macros:
 *   ROOT      the folder under which the project's programs lie
 *   LAUNCHER  the script that runs its arguments under the tool
 *   REPORTS   the folder for the notes of hosts
 *   HOSTS     the fingerprints of the hosts that an earlier run has noted
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char fingerprint[17]; /* of this process's command line, if the process is not watched */

/* Says whether a file, given by its real path, lies under ROOT and is neither ours nor a probe. */
static bool belongs_to_project(const char *path)
{
    char root[PATH_MAX];
    size_t length;

    if (!realpath(ROOT, root))
        return false;
    length = strlen(root);
    if (strncmp(path, root, length) != 0 || path[length] != '/')
        return false;
    return !strstr(path + length, "/.cell/") && strcmp(strrchr(path, '/'), "/conftest") != 0;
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

/* Hashes a command line. The program alone would not do: of all shells, one loads the plugin. */
static void take_fingerprint(char **argv)
{
    unsigned long long hash = 5381;
    const char *letter;

    for (; *argv; argv++) {
        for (letter = *argv; *letter; letter++)
            hash = (hash * 1099511628211ULL) ^ (unsigned char)*letter;
    }
    snprintf(fingerprint, sizeof fingerprint, "%016llx", hash);
}

/* Notes a library, if it is the project's, in a file that is named for this host. */
__attribute__((noinline)) static void note_if_plugin(const char *name)
{
    char path[PATH_MAX], note_path[PATH_MAX];
    int note;

    if (!name[0] || !realpath(name, path) || !belongs_to_project(path))
        return;
    snprintf(note_path, sizeof note_path, "%s/host.%s.txt", REPORTS, fingerprint);
    note = open(note_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    dprintf(note, "%s\n", path);
    close(note);
}

/* Says by its name alone whether a library is the kernel's, the system's or ours. */
static bool is_plainly_no_plugin(const char *name)
{
    bool is_of_system = strncmp(name, "/usr/lib", 8) == 0 || strncmp(name, "/lib", 4) == 0;

    return is_of_system || !strchr(name, '/') || strstr(name, "/.cell/");
}

/* A sandbox, such as sshd's, kills a program that looks at files, so most are not looked at. */
static int note_loaded(struct dl_phdr_info *library, size_t size, void *unused)
{
    if (!is_plainly_no_plugin(library->dlpi_name))
        note_if_plugin(library->dlpi_name);
    return 0;
}

/*
 * A host may be killed before it ends, so a plugin that it names by a path is noted at once. The real
 * dlopen goes by who called it, so the last line must be compiled as a jump, which -O2 sees to.
 */
void *dlopen(const char *name, int flags)
{
    void *(*real_dlopen)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");

    if (fingerprint[0] && name && strchr(name, '/'))
        note_if_plugin(name);
    return real_dlopen(name, flags);
}

/* Any other plugin is either still loaded at the end, or else it goes by dlclose. */
__attribute__((destructor)) static void note_plugins(void)
{
    if (fingerprint[0])
        dl_iterate_phdr(note_loaded, NULL);
}

int dlclose(void *handle)
{
    int (*real_dlclose)(void *) = dlsym(RTLD_NEXT, "dlclose");

    note_plugins();
    return real_dlclose(handle);
}

/* The C library gives a constructor the same arguments as main. */
__attribute__((constructor)) static void restart(int argc, char **argv)
{
    char program[PATH_MAX];
    char *command[argc + 2]; /* LAUNCHER, the arguments, and NULL */
    const char *restarted = getenv("PIPELINES_RESTARTED");

    if (argc == 0 || !realpath("/proc/self/exe", program))
        return;
    if (restarted) {
        /* We are the launcher, the tool, or at last the program, whose children restart too. */
        if (is_supervised() && (strcmp(restarted, program) == 0 || belongs_to_project(program)))
            unsetenv("PIPELINES_RESTARTED");
        return;
    }
    if (is_supervised())
        return;
    if (!belongs_to_project(program)) {
        take_fingerprint(argv);
        if (!strstr(HOSTS, fingerprint))
            return;
    }
    setenv("PIPELINES_RESTARTED", program, 1);

    command[0] = LAUNCHER;
    memcpy(command + 1, argv, (size_t)(argc + 1) * sizeof *argv);
    /* The program keeps the name that it was called by, if the tool can find it by that name. */
    if (!leads_to(argv[0], program))
        command[1] = program;
    execv(LAUNCHER, command);
    _exit(127);
}
