/*
 * observe LIST: tells which files were opened between its start and the end of its input. watch.sh
 * runs it during each phase of a build and each job. A result can be reused when only files that
 * nobody opened have changed, and only the kernel sees every way in which a file is opened.
 *
 * LIST and the input hold paths, with a NUL after each. Those of the input are "late": programs that
 * were linked after the start. A line on descriptor 3 says that the list, or one more late path, is
 * now watched. At the end it prints records with a NUL after each, for read_opened in protocol.py:
 *
 *   oPATH  a file of the list, unless the kernel proves that nobody opened it
 *   xPATH  the same, for a compiled program
 *   sPATH  the same, for a script
 *   dPATH  the same, for a shared library
 *   ?PATH  a file that could not be watched
 *   l      a late path was opened
 *
 * Each watch ends at its first event, so the proof is that it can still be removed. No event of the
 * list is read, and so a full queue loses nothing.
 */
#define _GNU_SOURCE
#include <elf.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READY_DESCRIPTOR = 3 };
enum { ANY_USE = IN_OPEN | IN_ATTRIB | IN_MODIFY | IN_MOVE_SELF };
enum { NO_WATCH = -1 }; /* as inotify_add_watch returns it */

/* What became of a file. The value is the letter of its record. */
enum verdict {
    UNTOUCHED = 0,
    OPENED = 'o',
    OPENED_PROGRAM = 'x',
    OPENED_SCRIPT = 's',
    OPENED_LIBRARY = 'd',
    UNWATCHED = '?',
};

struct file {
    struct file *next;
    char *path;
    int watch;
    ino_t inode; /* when the watch began */
};

static struct file *files;
static int list_queue; /* the inotify instance for the paths of the list */
static int late_queue; /* the one for late paths */

/* Returns the next path in memory of its own, or NULL at the end. */
static char *read_path(FILE *paths)
{
    char *path = NULL;
    size_t capacity = 0;
    if (getdelim(&path, &capacity, '\0', paths) < 0)
        return NULL;
    return path;
}

/* Adds a file to those that get a verdict at the end. */
static void remember(char *path, int watch)
{
    struct stat status = {0};
    lstat(path, &status);

    struct file *file = malloc(sizeof *file);
    *file = (struct file){.next = files, .path = path, .watch = watch, .inode = status.st_ino};
    files = file;
}

/* Opens the list, which tests the kernel too. Returns NULL unless it noticed that open. */
static FILE *open_list(const char *path)
{
    int watch = inotify_add_watch(list_queue, path, IN_ONESHOT | ANY_USE);
    FILE *list = fopen(path, "r");
    if (watch < 0 || !list)
        return NULL;
    bool went_unnoticed = inotify_rm_watch(list_queue, watch) == 0;
    if (went_unnoticed)
        return NULL;
    return list;
}

static void watch_listed_paths(FILE *list)
{
    char *path;
    while ((path = read_path(list)))
        remember(path, inotify_add_watch(list_queue, path, IN_ONESHOT | ANY_USE));
}

/* Says that all so far is watched, and watches one more path, until the input ends. */
static void watch_late_paths(void)
{
    while (write(READY_DESCRIPTOR, "\n", 1) == 1) {
        char *path = read_path(stdin);
        if (!path)
            return;
        if (inotify_add_watch(late_queue, path, IN_ONESHOT | IN_OPEN) < 0)
            remember(path, NO_WATCH);
    }
}

/* Says whether the dynamic segment of a 64-bit file has the flag of a program. */
static bool has_pie_flag(int file, const Elf64_Phdr *segment)
{
    const Elf64_Xword pie = 0x08000000; /* DF_1_PIE, which an old elf.h lacks */
    Elf64_Dyn entry;
    for (Elf64_Off at = 0; at < segment->p_filesz; at += sizeof entry) {
        if (pread(file, &entry, sizeof entry, segment->p_offset + at) != sizeof entry)
            break;
        if (entry.d_tag == DT_FLAGS_1)
            return entry.d_un.d_val & pie;
    }
    return false;
}

/*
 * Says whether a position-independent ELF file is a program, and not a library. A program names a
 * dynamic linker, or if it is static, has a flag that says so.
 */
static bool is_program(int file, const unsigned char *start)
{
    bool is_64_bit = start[EI_CLASS] == ELFCLASS64;
    const Elf64_Ehdr *wide = (const Elf64_Ehdr *)start;
    const Elf32_Ehdr *narrow = (const Elf32_Ehdr *)start;
    off_t offset = is_64_bit ? wide->e_phoff : narrow->e_phoff;
    int entry_size = is_64_bit ? wide->e_phentsize : narrow->e_phentsize;
    int entries = is_64_bit ? wide->e_phnum : narrow->e_phnum;

    for (int index = 0; index < entries; index++) {
        Elf64_Phdr segment = {0}; /* its type is at the same place in the narrow form */
        if (pread(file, &segment, sizeof segment, offset + index * entry_size) < 0)
            break;
        if (segment.p_type == PT_INTERP)
            return true;
        if (segment.p_type == PT_DYNAMIC && is_64_bit)
            return has_pie_flag(file, &segment);
    }
    return false;
}

/* Tells from its first bytes what kind of file was opened. A name or a mode would prove nothing. */
static enum verdict kind_of(const char *path)
{
    Elf64_Ehdr header = {0}; /* its first fields are at the same places in the narrow form */
    enum verdict kind = OPENED;
    int file = open(path, O_RDONLY | O_NONBLOCK);

    if (read(file, &header, sizeof header) < 2) {
        kind = OPENED;
    } else if (memcmp(header.e_ident, "#!", 2) == 0) {
        kind = OPENED_SCRIPT;
    } else if (memcmp(header.e_ident, ELFMAG, SELFMAG) == 0) {
        if (header.e_type == ET_EXEC)
            kind = OPENED_PROGRAM;
        else if (header.e_type == ET_DYN)
            kind = is_program(file, header.e_ident) ? OPENED_PROGRAM : OPENED_LIBRARY;
    }
    close(file);
    return kind;
}

/* Ends the watch on a file, and says what became of the file. */
static enum verdict end_watch(const struct file *file)
{
    struct stat status;
    bool is_same_file = lstat(file->path, &status) == 0 && status.st_ino == file->inode;
    if (file->watch == NO_WATCH)
        return UNWATCHED;

    bool had_event = inotify_rm_watch(list_queue, file->watch) != 0;
    if (!is_same_file)
        return OPENED; /* even with no event: a file hears nothing when its folder is renamed */
    if (!had_event)
        return UNTOUCHED;
    return kind_of(file->path);
}

static void print_records(void)
{
    for (const struct file *file = files; file; file = file->next) {
        enum verdict verdict = end_watch(file);
        if (verdict != UNTOUCHED)
            printf("%c%s%c", verdict, file->path, '\0');
    }

    struct inotify_event event;
    while (read(late_queue, &event, sizeof event) > 0) {
        if (event.mask & IN_OPEN)
            printf("l%c", '\0');
    }
}

int main(int argc, char **argv)
{
    list_queue = inotify_init();
    late_queue = inotify_init1(IN_NONBLOCK);
    FILE *list = open_list(argv[argc - 1]);
    if (!list)
        return 1;

    watch_listed_paths(list);
    watch_late_paths();
    print_records();

    /* The records prove nothing unless every path was read, and every record written. */
    if (!feof(list) || !feof(stdin) || fclose(stdout) != 0)
        return 1;
    return 0;
}
