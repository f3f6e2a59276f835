/*
 * observe LIST: tells which files were opened between its start and the end of its input.
 *
 * LIST and the input hold paths, with a NUL after each. A line on descriptor 3 says that the list,
 * or one more path of the input, is now watched. At the end each file is printed after a letter,
 * unless the kernel proves that nobody opened it: o, or x for a program, and ? for one that could
 * not be watched. A lone l says that a path of the input was opened.
 *
 * Each watch ends at its first event, so the proof is that it can still be removed. No event of the
 * list is read, and so a full queue loses nothing.
 */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READY = 3, ANY_USE = IN_OPEN | IN_ATTRIB | IN_MODIFY | IN_MOVE_SELF };

static int queue, late_queue;
static struct file {
    struct file *next;
    char *path;
    int watch;
    ino_t inode;
} *files;

static int watch_next(FILE *paths, int is_late)
{
    struct file *file = calloc(1, sizeof *file);
    struct stat status = {0};
    size_t room = 0;
    if (getdelim(&file->path, &room, '\0', paths) < 0)
        return 0;
    if (is_late && inotify_add_watch(late_queue, file->path, IN_ONESHOT | IN_OPEN) >= 0)
        return 1;
    file->watch = is_late ? -1 : inotify_add_watch(queue, file->path, IN_ONESHOT | ANY_USE);
    lstat(file->path, &status);
    file->inode = status.st_ino;
    file->next = files;
    files = file;
    return 1;
}

static char verdict(const struct file *file)
{
    struct stat status;
    int is_same = lstat(file->path, &status) == 0 && status.st_ino == file->inode;
    if (file->watch < 0)
        return '?';
    if (inotify_rm_watch(queue, file->watch) != 0)
        return is_same && status.st_mode & S_IXUSR ? 'x' : 'o';
    return is_same ? 0 : 'o'; /* a file hears nothing when its folder is renamed */
}

int main(int count, char **words)
{
    queue = inotify_init();
    late_queue = inotify_init1(IN_NONBLOCK);
    int own_watch = inotify_add_watch(queue, words[count - 1], IN_ONESHOT | ANY_USE);
    FILE *list = fopen(words[count - 1], "r");
    if (own_watch < 0 || !list || inotify_rm_watch(queue, own_watch) == 0)
        return 1; /* we have opened the list, and the kernel did not tell */
    while (watch_next(list, 0))
        continue;
    while (write(READY, "\n", 1) == 1 && watch_next(stdin, 1))
        continue;
    for (const struct file *file = files; file; file = file->next) {
        char letter = verdict(file);
        if (letter)
            printf("%c%s%c", letter, file->path, '\0');
    }
    for (struct inotify_event event; read(late_queue, &event, sizeof event) > 0;)
        if (event.mask & IN_OPEN)
            printf("l%c", '\0');
    return !feof(list) || !feof(stdin) || fclose(stdout) != 0;
}
