/*
 * preprocess COMMAND…: runs a preprocessor for ccache, and so decides what ccache hashes.
 * compiler.sh and nvcc.sh name it in CCACHE_PREFIX_CPP. When it fails, ccache compiles with no cache.
 *
 * The preprocessor's output alone is not enough, since warnings depend on comments and layout too.
 * So the text of the project's own files is added. Of a macro that is a plain number or string, only
 * the name is, since its value shows wherever it is used: a new version in config.h recompiles only
 * its users.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <fnmatch.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* The wrapper has opened the file of locks as this descriptor, and it stays open until ccache ends. */
enum { LOCKS_DESCRIPTOR = 99 };

/* Patterns for fnmatch with FNM_EXTMATCH. */
/* A plain macro, as in: #define VERSION "1.2" */
static const char PLAIN_DEFINE[] = "#define +([A-Za-z0-9_]) @(+([0-9])|\"*([!\"])\")\n";
/* The comment that configure writes in place of a macro that it leaves undefined. */
static const char COMMENTED_UNDEF[] = "/\\* #undef +([A-Za-z0-9_]) \\*/\n";
/* A flag that puts every macro into the debug information, as in: -ggdb3 */
static const char DEBUGS_MACROS[] = "@(-g*3|-fdebug-macro)";

static FILE *output; /* what ccache hashes */
static unsigned long long output_hash = 5381;
static bool all_macros_matter; /* whether something may expand macros after the preprocessor */

/* Writes a prefix and a text for ccache, and adds the text to our own hash. */
static void emit(const char *prefix, const char *text)
{
    fputs(prefix, output);
    fputs(text, output);
    for (const char *letter = text; *letter; letter++)
        output_hash = (output_hash * 1099511628211ULL) ^ (unsigned char)*letter;
}

/*
 * Fails the program if the line has this directive. The assembler's .include and .incbin, and
 * #embed, read files of which ccache does not know.
 */
static void refuse_directive(const char *line, const char *directive)
{
    const char *found = strcasestr(line, directive);
    while (found) {
        const char *rest = found + strlen(directive);
        bool ends_word = strchr(" \t\"\\<(", *rest) != NULL;
        bool is_member = rest[strspn(rest, " \t")] == '='; /* as in: { .include = 1 } */
        if (ends_word && !is_member)
            exit(1);
        found = strcasestr(rest, directive);
    }
}

/*
 * Copies the preprocessor's command from our arguments, and ends it with NULL. It leaves out
 * `-o FILE`, and opens that file as our own output.
 */
static void read_arguments(int argc, char **argv, char **command)
{
    int length = 0;
    output = stdout;
    for (int index = 1; index < argc; index++) {
        if (fnmatch(DEBUGS_MACROS, argv[index], FNM_EXTMATCH) == 0)
            all_macros_matter = true;
        if (strcmp(argv[index], "-o") == 0)
            output = fopen(argv[++index], "w");
        else
            command[length++] = argv[index];
    }
    command[length] = NULL;
}

/* Starts the command, and returns the stream of what it prints, or NULL. */
static FILE *start_preprocessor(char **command)
{
    int pipe_ends[2];
    if (pipe2(pipe_ends, O_CLOEXEC) != 0)
        return NULL;
    if (fork() == 0) {
        if (dup2(pipe_ends[1], STDOUT_FILENO) >= 0)
            execvp(command[0], command);
        _exit(1);
    }
    close(pipe_ends[1]);
    return fdopen(pipe_ends[0], "r");
}

/* A line of the preprocessor that says where the next comes from, as in: # 1 "src/a.h" 1 */
struct line_marker {
    char path[4096];
    bool enters_file; /* whether an #include has just opened it, which the last 1 says */
};

/* Says whether a line is a marker, and if so fills in `marker`. */
static bool parse_line_marker(const char *line, struct line_marker *marker)
{
    char flag;
    if (line[0] != '#')
        return false;
    int fields = sscanf(line, "# %*d \"%4095[^\"]\" %c", marker->path, &flag);
    marker->enters_file = fields == 2 && flag == '1';
    return fields > 0;
}

/* Says whether a path is the project's: not one such as <built-in>, and not a system header. */
static bool is_own_file(const char *path)
{
    return path[0] != '<' && strncmp(path, "/usr/", strlen("/usr/")) != 0;
}

/* Says whether a line is a pragma in which the compiler may expand macros, as in: #pragma pack(N) */
static bool may_expand_macros(const char *line)
{
    return strstr(line, "#pragma") && !strstr(line, " diagnostic ") && !strstr(line, " visibility ");
}

/*
 * Emits what the preprocessor prints, and writes the path of each of the project's files that it
 * read to `own_paths`, with a NUL after each. Returns false if no line marker told of any file.
 */
static bool emit_preprocessed(FILE *preprocessed, FILE *own_paths)
{
    char *line = NULL;
    size_t capacity = 0;
    struct line_marker marker;
    bool has_seen_marker = false;
    bool is_in_own_file = false;

    while (getline(&line, &capacity, preprocessed) > 0) {
        if (parse_line_marker(line, &marker)) {
            bool is_main_source = !has_seen_marker;
            has_seen_marker = true;
            is_in_own_file = is_own_file(marker.path);
            if (is_in_own_file && (is_main_source || marker.enters_file))
                fprintf(own_paths, "%s%c", marker.path, '\0');
        }
        if (is_in_own_file && may_expand_macros(line))
            all_macros_matter = true;
        if (strstr(line, ".inc") || strstr(line, ".INC")) {
            refuse_directive(line, ".incbin");
            refuse_directive(line, ".include");
        }
        emit("", line);
    }
    return has_seen_marker;
}

static bool is_plain_macro(const char *line)
{
    return fnmatch(PLAIN_DEFINE, line, FNM_EXTMATCH) == 0
        || fnmatch(COMMENTED_UNDEF, line, FNM_EXTMATCH) == 0;
}

/* Cuts a plain macro's line down to its name. The line must stay, as warnings count lines. */
static char *name_of_plain_macro(char *line)
{
    char *name = strchr(strchr(line, '#'), ' ') + 1;
    *strchr(name, ' ') = '\0';
    return name;
}

/* Emits the text of one of the project's files, without the values that cannot matter. */
static void emit_file(const char *path)
{
    char *line = NULL;
    size_t capacity = 0;
    FILE *file = fopen(path, "r");
    if (!file)
        exit(1);

    while (getline(&line, &capacity, file) > 0) {
        bool is_directive = line[strspn(line, " \t")] == '#';
        if (is_directive)
            refuse_directive(line, "embed");
        if (all_macros_matter || !is_plain_macro(line))
            emit("|", line);
        else
            emit("|#", name_of_plain_macro(line));
    }
    fclose(file);
}

/*
 * Emits the flags that shape the code, so that our hash tells compiles with different ones apart.
 * Where all macros matter it adds -D and -U, which ccache takes to show in the output.
 */
static void emit_flags(char **command)
{
    const char *wanted = all_macros_matter ? "-[DUOfgm]*" : "-[Ofgm]*";
    for (char **word = command; *word; word++) {
        if (fnmatch(wanted, *word, 0) == 0)
            emit("\n|", *word);
    }
}

/*
 * Cells that reach one file at once would all miss the cache. So each locks a byte that its hash
 * chooses, and the others wait there until the first has compiled the file and stored the object.
 */
static void wait_for_same_compile(void)
{
    off_t byte = (off_t)((output_hash >> 34) | (1 << 30)); /* far beyond the bytes of slot.c */
    struct flock range = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    fcntl(LOCKS_DESCRIPTOR, F_OFD_SETLKW, &range);
}

int main(int argc, char **argv)
{
    char *command[argc];
    read_arguments(argc, argv, command);
    if (!output)
        return 1;
    FILE *preprocessed = start_preprocessor(command);
    if (!preprocessed)
        return 1;

    char *paths = NULL;
    size_t paths_size = 0;
    FILE *own_paths = open_memstream(&paths, &paths_size);
    bool knows_files = emit_preprocessed(preprocessed, own_paths);
    int status;
    if (wait(&status) < 0 || status != 0 || !knows_files || fclose(own_paths) != 0)
        return 1;

    for (const char *path = paths; path < paths + paths_size; path += strlen(path) + 1)
        emit_file(path);
    emit_flags(command);
    wait_for_same_compile();
    return fclose(output) != 0;
}
