/*
 * A library that side-files.c preloads into a compiler. It notes the path of each file that the
 * compiler opens for writing, or renames a file to, with a NUL after each.
 */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE /* it would define open itself */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { NOTES_DESCRIPTOR = 97 };

/* The C library's own function of this name. */
#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static void note(const char *path)
{
    int saved_errno = errno;
    write(NOTES_DESCRIPTOR, path, strlen(path) + 1);
    errno = saved_errno;
}

/* Notes a path that is opened for writing. Returns the mode, which only some calls of open have. */
static mode_t note_open(const char *path, int flags, va_list rest)
{
    if ((flags & O_ACCMODE) != O_RDONLY)
        note(path);
    if ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE)
        return va_arg(rest, mode_t);
    return 0;
}

static void note_fopen(const char *path, const char *mode)
{
    if (strpbrk(mode, "wa+"))
        note(path);
}

int open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = note_open(path, flags, rest);
    va_end(rest);
    return REAL(open)(path, flags, mode);
}

int open64(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = note_open(path, flags, rest);
    va_end(rest);
    return REAL(open64)(path, flags, mode);
}

FILE *fopen(const char *path, const char *mode)
{
    note_fopen(path, mode);
    return REAL(fopen)(path, mode);
}

FILE *fopen64(const char *path, const char *mode)
{
    note_fopen(path, mode);
    return REAL(fopen64)(path, mode);
}

int rename(const char *old_path, const char *new_path)
{
    note(new_path);
    return REAL(rename)(old_path, new_path);
}
