/* Preloaded into a workflow's steps while they are played. It hands to record.sh each program that
 * is called by its path and is not the system's: a project's script, or what a build would have
 * made. No link on PATH can stand in for those. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define RECORDER "/play/bin/record.sh"

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Whether record.sh has already seen this call, and now wants it to run. */
static bool has_pass(char *const environment[])
{
    char pass[40];
    snprintf(pass, sizeof pass, "PIPELINES_PASS=%d", (int)getpid());
    for (; environment && *environment; environment++)
        if (strcmp(*environment, pass) == 0)
            return true;
    return false;
}

static bool is_recorded(const char *path, char *const argv[], char *const environment[])
{
    if (has_pass(environment) || starts_with(path, "/play/bin/") || starts_with(path, "/play/tools/"))
        return false;
    const char *name = strrchr(path, '/');
    bool is_shell = name && (strcmp(name, "/bash") == 0 || strcmp(name, "/sh") == 0);
    if (is_shell)
        return argv[0] && argv[1] && argv[1][0] != '-'; /* bash tests/run.sh */
    bool is_of_system = starts_with(path, "/usr/") || starts_with(path, "/bin/");
    return !is_of_system || access(path, F_OK) != 0;
}

int execve(const char *path, char *const argv[], char *const environment[])
{
    int (*real_execve)(const char *, char *const[], char *const[]) = dlsym(RTLD_NEXT, "execve");
    if (!is_recorded(path, argv, environment))
        return real_execve(path, argv, environment);

    size_t count = 1;
    while (argv[0] && argv[count])
        count++;
    char *recorded[count + 2];
    recorded[0] = RECORDER;
    recorded[1] = (char *)path;
    memcpy(recorded + 2, argv + 1, (count - 1) * sizeof *argv);
    recorded[count + 1] = NULL;
    return real_execve(RECORDER, recorded, environment);
}

/* env, timeout and xargs call this, which does not go through execve. */
int execvp(const char *name, char *const argv[])
{
    if (!strchr(name, '/')) {
        int (*real_execvp)(const char *, char *const[]) = dlsym(RTLD_NEXT, "execvp");
        real_execvp(name, argv);
    }
    return execve(name, argv, environ);
}
