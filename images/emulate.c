/*
 * Lets a cross image run the programs that it builds, as binfmt_misc would, but with no privilege.
 * cross.Dockerfile.j2 builds it and has it preloaded into every program, native or emulated. It
 * stands in for the C library's functions that start a program, and starts one that is for the ELF
 * machine TARGET under EMULATOR. uname names $PIPELINES_MACHINE too, so every build system goes on
 * as it would on that machine.
 *
 * These functions may be called after vfork, so they keep all that they need on the stack.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

/* The C library's own function of a name. */
#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

/* How many words stand for argv[0] under the emulator: EMULATOR -0 ARGV0 -- PATH */
enum { EMULATOR_WORDS = 5 };

enum lookup { EXACT_PATH, SEARCH_PATH };

/* What is really started: the program that was asked for, or else the emulator. */
struct launch {
    const char *program;
    char *const *argv;
    char path[PATH_MAX]; /* of the program that was asked for */
};

int uname(struct utsname *name)
{
    const char *machine = getenv("PIPELINES_MACHINE");
    int status = REAL(uname)(name);
    if (status == 0 && machine)
        snprintf(name->machine, sizeof name->machine, "%s", machine);
    return status;
}

static size_t count_words(char *const *argv)
{
    size_t count = 0;
    while (argv && argv[count])
        count++;
    return count;
}

/* Puts the file that a program's name stands for into `path`. */
static void find_program(const char *name, enum lookup lookup, char path[PATH_MAX])
{
    const char *folders = getenv("PATH");
    if (lookup == EXACT_PATH || strchr(name, '/') || !folders) {
        snprintf(path, PATH_MAX, "%s", name);
        return;
    }
    for (;;) {
        size_t length = strcspn(folders, ":");
        const char *slash = length ? "/" : ""; /* an empty entry is the current folder */
        snprintf(path, PATH_MAX, "%.*s%s%s", (int)length, folders, slash, name);
        bool is_last = folders[length] == '\0';
        if (access(path, X_OK) == 0 || is_last)
            return;
        folders += length + 1;
    }
}

/* Says whether a file is a program for TARGET. The fields read are the same in a 64-bit header. */
static bool is_foreign(const char *path)
{
    if (access(path, X_OK) != 0)
        return false;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return false;
    Elf32_Ehdr header;
    bool has_header = read(file, &header, sizeof header) == sizeof header;
    close(file);
    return has_header && memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_machine == TARGET;
}

/* Fills in `launch`. `room` is for the emulator's words, and holds EMULATOR_WORDS more than argv. */
static void plan_launch(struct launch *launch, char **room, const char *name, char *const argv[],
                        enum lookup lookup)
{
    size_t count = count_words(argv);
    launch->program = name;
    launch->argv = argv;
    if (count == 0)
        return;

    int saved_errno = errno;
    find_program(name, lookup, launch->path);
    bool needs_emulator = is_foreign(launch->path);
    errno = saved_errno;
    if (!needs_emulator)
        return;

    char *first_words[EMULATOR_WORDS] = {EMULATOR, "-0", argv[0], "--", launch->path};
    memcpy(room, first_words, sizeof first_words);
    memcpy(room + EMULATOR_WORDS, argv + 1, count * sizeof *argv); /* the rest, and the NULL */
    launch->program = EMULATOR;
    launch->argv = room;
}

int execve(const char *name, char *const argv[], char *const env[])
{
    struct launch launch;
    char *room[count_words(argv) + EMULATOR_WORDS];
    plan_launch(&launch, room, name, argv, EXACT_PATH);
    return REAL(execve)(launch.program, launch.argv, env);
}

int execvpe(const char *name, char *const argv[], char *const env[])
{
    struct launch launch;
    char *room[count_words(argv) + EMULATOR_WORDS];
    plan_launch(&launch, room, name, argv, SEARCH_PATH);
    return REAL(execvpe)(launch.program, launch.argv, env);
}

int posix_spawn(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
                const posix_spawnattr_t *options, char *const argv[], char *const env[])
{
    struct launch launch;
    char *room[count_words(argv) + EMULATOR_WORDS];
    plan_launch(&launch, room, name, argv, EXACT_PATH);
    return REAL(posix_spawn)(pid, launch.program, actions, options, launch.argv, env);
}

int posix_spawnp(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
                 const posix_spawnattr_t *options, char *const argv[], char *const env[])
{
    struct launch launch;
    char *room[count_words(argv) + EMULATOR_WORDS];
    plan_launch(&launch, room, name, argv, SEARCH_PATH);
    return REAL(posix_spawnp)(pid, launch.program, actions, options, launch.argv, env);
}

/*
 * The C library's other forms of exec call its own execve, where nothing can be put between. So
 * each is written again here, and calls ours.
 */

int execv(const char *name, char *const argv[])
{
    return execve(name, argv, environ);
}

int execvp(const char *name, char *const argv[])
{
    return execvpe(name, argv, environ);
}

/* Counts the words of a call such as execl's, with the first and the NULL. It uses none of them up. */
static size_t count_listed(va_list *rest)
{
    size_t count = 2;
    va_list copy;
    va_copy(copy, *rest);
    while (va_arg(copy, char *))
        count++;
    va_end(copy);
    return count;
}

/* Moves the words of such a call into argv, up to and with the NULL. */
static void collect_listed(char **argv, const char *first, va_list *rest)
{
    size_t index = 0;
    argv[0] = (char *)first;
    do {
        index++;
        argv[index] = va_arg(*rest, char *);
    } while (argv[index]);
}

int execl(const char *name, const char *first, ...)
{
    va_list rest;
    va_start(rest, first);
    char *argv[count_listed(&rest)];
    collect_listed(argv, first, &rest);
    va_end(rest);
    return execve(name, argv, environ);
}

int execlp(const char *name, const char *first, ...)
{
    va_list rest;
    va_start(rest, first);
    char *argv[count_listed(&rest)];
    collect_listed(argv, first, &rest);
    va_end(rest);
    return execvpe(name, argv, environ);
}

int execle(const char *name, const char *first, ...)
{
    va_list rest;
    va_start(rest, first);
    char *argv[count_listed(&rest)];
    collect_listed(argv, first, &rest);
    char **env = va_arg(rest, char **);
    va_end(rest);
    return execve(name, argv, env);
}
