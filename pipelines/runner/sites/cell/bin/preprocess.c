/*
 * preprocess COMMAND…: ccache's way to the preprocessor. ccache hashes what this prints, and when
 * this fails it compiles with no cache.
 *
 * Warnings depend on comments and layout too, so the text of the project's own files is added.
 * Macros that are a plain number or string are left out of it, since they show wherever they are
 * used: a new version in config.h recompiles only its users.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LOCKS = 99 }; /* compiler.sh has opened it, and it stays open until ccache ends */

static unsigned long long hash = 5381;
static int macros_count; /* something may expand macros after the preprocessor */

static void emit(FILE *into, const char *start, const char *text)
{
    fputs(start, into);
    fputs(text, into);
    while (*text)
        hash = hash * 1099511628211ULL ^ (unsigned char)*text++;
}

/* The assembler's .include and .incbin, and #embed, read files of which ccache does not know. */
static void refuse_if(const char *line, const char *word)
{
    for (const char *at = line; (at = strcasestr(at, word));) {
        at += strlen(word);
        if (strchr(" \t\"\\<(", *at) && at[strspn(at, " \t")] != '=')
            exit(1);
    }
}

static void emit_text(FILE *into, const char *path)
{
    FILE *file = fopen(path, "r");
    char *line = NULL;
    size_t room = 0;
    if (!file)
        exit(1);
    while (getline(&line, &room, file) > 0) {
        int is_plain = !fnmatch("#define +([A-Za-z0-9_]) @(+([0-9])|\"*([!\"])\")\n", line, FNM_EXTMATCH)
            || !fnmatch("/\\* #undef +([A-Za-z0-9_]) \\*/\n", line, FNM_EXTMATCH);
        if (line[strspn(line, " \t")] == '#')
            refuse_if(line, "embed");
        if (macros_count || !is_plain)
            emit(into, "|", line);
    }
    fclose(file);
}

int main(int count, char **words)
{
    char *command[count], *line = NULL, *paths = NULL, path[4096] = "", flag;
    size_t room = 0, size = 0;
    FILE *into = stdout, *own = open_memstream(&paths, &size);
    int length = 0, ends[2], status, is_own = 0;
    for (int index = 1; index < count; index++) {
        macros_count |= !fnmatch("@(-g*3|-fdebug-macro)", words[index], FNM_EXTMATCH);
        if (strcmp(words[index], "-o"))
            command[length++] = words[index];
        else
            into = fopen(words[++index], "w");
    }
    command[length] = NULL;
    if (!into || pipe2(ends, O_CLOEXEC))
        return 1;
    if (!fork())
        _exit(dup2(ends[1], STDOUT_FILENO) < 0 || execvp(*command, command));
    close(ends[1]);
    for (FILE *output = fdopen(ends[0], "r"); getline(&line, &room, output) > 0;) {
        int is_first = !*path;
        int fields = *line == '#' ? sscanf(line, "# %*d \"%4095[^\"]\" %c", path, &flag) : 0;
        is_own = fields > 0 ? *path != '<' && strncmp(path, "/usr/", 5) : is_own;
        if (is_own && fields > 0 && (is_first || (fields == 2 && flag == '1')))
            fprintf(own, "%s%c", path, '\0');
        if (is_own && strstr(line, "#pragma"))
            macros_count |= !strstr(line, " diagnostic ") && !strstr(line, " visibility ");
        if (strstr(line, ".inc") || strstr(line, ".INC")) {
            refuse_if(line, ".incbin");
            refuse_if(line, ".include");
        }
        emit(into, "", line);
    }
    if (wait(&status) < 0 || status || !*path || fclose(own))
        return 1;
    for (const char *each = paths; each < paths + size; each += strlen(each) + 1)
        emit_text(into, each);
    for (int index = 0; index < length; index++)
        if (!fnmatch(macros_count ? "-[DUOfgm]*" : "-[Ofgm]*", command[index], 0))
            emit(into, "\n|", command[index]);
    /* Cells that reach one file at once would all miss the cache, so the others wait. */
    struct flock byte = {.l_type = F_WRLCK, .l_start = (off_t)(hash >> 34 | 1 << 30), .l_len = 1};
    fcntl(LOCKS, F_OFD_SETLKW, &byte);
    return fclose(into) != 0;
}
