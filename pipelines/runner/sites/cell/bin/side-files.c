/*
 * side-files COMMAND…: runs a compiler for ccache, and keeps the result out of the cache if the
 * compiler has left a file that ccache would not bring back, such as a report beside the object.
 * compiler.sh and nvcc.sh name it in CCACHE_PREFIX.
 *
 * It preloads note-writes.so, which lies beside it, to learn which files were written. To refuse a
 * result it removes the object. ccache then stores nothing, and becomes the compiler itself.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* The compiler inherits both. LD_PRELOAD could not name a path that has a space. */
enum { NOTES_DESCRIPTOR = 97, LIBRARY_DESCRIPTOR = 98 };

/* ccache stores these, when they are named as the object is. */
static const char *const STORED_ENDINGS[] = {".d", ".gcno", ".dwo", ".su"};

static const char *object;       /* the value of -o */
static const char *dependencies; /* the value of -MF, or of -Wp,-MD */

static void read_arguments(int argc, char **argv)
{
    for (int index = 1; index < argc; index++) {
        const char *argument = argv[index];
        if (strcmp(argv[index - 1], "-o") == 0)
            object = argument;
        else if (strcmp(argv[index - 1], "-MF") == 0)
            dependencies = argument;
        else if (strncmp(argument, "-MF", 3) == 0 && argument[3])
            dependencies = argument + 3;
        else if (strncmp(argument, "-Wp,-MD,", 8) == 0 || strncmp(argument, "-Wp,-MMD,", 9) == 0)
            dependencies = strrchr(argument, ',') + 1;
    }
}

/* Makes the programs that we start note each file that they write. Returns the notes, or NULL. */
static FILE *preload_library(const char *own_path)
{
    char *library, *preloads;
    int folder_length = (int)(strrchr(own_path, '/') - own_path);
    const char *others = getenv("LD_PRELOAD");
    FILE *notes = tmpfile();

    if (!notes || asprintf(&library, "%.*s/note-writes.so", folder_length, own_path) < 0)
        return NULL;
    if (asprintf(&preloads, "/proc/self/fd/%d %s", LIBRARY_DESCRIPTOR, others ? others : "") < 0)
        return NULL;
    if (dup2(fileno(notes), NOTES_DESCRIPTOR) < 0 || dup2(open(library, O_RDONLY), LIBRARY_DESCRIPTOR) < 0)
        return NULL;
    fcntl(NOTES_DESCRIPTOR, F_SETFL, O_APPEND);
    setenv("LD_PRELOAD", preloads, 1);
    return notes;
}

static bool is_at(const struct stat *file, const char *path)
{
    struct stat other;
    return path && stat(path, &other) == 0 && other.st_ino == file->st_ino && other.st_dev == file->st_dev;
}

/* Says whether ccache would store a file along with the object. */
static bool is_stored(const struct stat *file)
{
    const char *ending = strrchr(object, '.');
    int stem_length = ending && !strchr(ending, '/') ? (int)(ending - object) : (int)strlen(object);
    char path[PATH_MAX];

    for (size_t index = 0; index < sizeof STORED_ENDINGS / sizeof *STORED_ENDINGS; index++) {
        snprintf(path, sizeof path, "%.*s%s", stem_length, object, STORED_ENDINGS[index]);
        if (is_at(file, path))
            return true;
    }
    return is_at(file, dependencies);
}

/*
 * Says whether the notes show the object, and no other lasting file that ccache would lose. Notes
 * that lack the object are of a compiler that we could not watch, such as a static one.
 */
static bool would_hit_be_whole(FILE *notes)
{
    char *path = NULL;
    size_t capacity = 0;
    bool has_seen_object = false;

    rewind(notes);
    while (getdelim(&path, &capacity, '\0', notes) > 0) {
        struct stat file;
        if (stat(path, &file) != 0 || !S_ISREG(file.st_mode))
            continue; /* a temporary file, or /dev/null */
        if (is_at(&file, object))
            has_seen_object = true;
        else if (!is_stored(&file))
            return false;
    }
    return has_seen_object;
}

/* Runs a command, and returns its exit status as a shell would give it. */
static int run(char **command)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        execvp(command[0], command);
        _exit(127);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0)
        return 1;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int main(int argc, char **argv)
{
    /* The wrapper became ccache, so with its process id, ccache has given up and become us. */
    const char *wrapper = getenv("PIPELINES_WRAPPER_PID");
    read_arguments(argc, argv);
    if (!object || !wrapper || atoi(wrapper) == getpid()) {
        execvp(argv[1], argv + 1);
        return 127;
    }

    FILE *notes = preload_library(argv[0]);
    int status = run(argv + 1);
    struct stat file;
    bool is_plain_file = stat(object, &file) == 0 && S_ISREG(file.st_mode);
    if (status == 0 && is_plain_file && !(notes && would_hit_be_whole(notes)))
        unlink(object);
    return status;
}
