/*
 * slot COMMAND…: waits for a free core, and then becomes the command. compiler.sh and nvcc.sh put it
 * before each compiler. Every cell runs its own `make -j`, so without it the cells together would
 * start many more compilers than the budget of $PIPELINES_CORES.
 *
 * A slot is a locked byte of the file $PIPELINES_LOCKS, which all cells share. The command inherits
 * the lock and holds it until it ends, so a killed compiler frees its own.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    QUEUE_BYTE = 0, /* only the process that has locked it looks for a free slot */
    FIRST_SLOT_BYTE = 1,
    POLL_MICROSECONDS = 1000,
};

/* Runs one of fcntl's lock commands on one byte, and says whether that worked. */
static bool set_lock(int file, int command, short type, off_t byte)
{
    struct flock range = {.l_type = type, .l_start = byte, .l_len = 1};
    return fcntl(file, command, &range) == 0;
}

/* Returns with one slot locked. The kernel cannot wait for any of several locks, so this polls. */
static void take_slot(int file, int cores)
{
    int slot = 0;
    while (!set_lock(file, F_OFD_SETLK, F_WRLCK, FIRST_SLOT_BYTE + slot)) {
        slot = (slot + 1) % cores;
        if (slot == 0)
            usleep(POLL_MICROSECONDS);
    }
}

/* Waits in the queue, and then for a slot. Where nothing can be locked, there is no budget. */
static void wait_for_turn(void)
{
    const char *path = getenv("PIPELINES_LOCKS");
    if (!path)
        return;
    int file = open(path, O_RDWR);
    if (file < 0 || !set_lock(file, F_OFD_SETLKW, F_WRLCK, QUEUE_BYTE))
        return;
    take_slot(file, atoi(getenv("PIPELINES_CORES")));
    set_lock(file, F_OFD_SETLK, F_UNLCK, QUEUE_BYTE);
}

int main(int argc, char **argv)
{
    wait_for_turn();
    if (argc > 1)
        execvp(argv[1], argv + 1);
    perror(argv[1]);
    return 127;
}
