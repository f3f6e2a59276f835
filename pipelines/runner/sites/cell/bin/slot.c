/*
 * slot COMMAND…: runs a compiler within the budget of $PIPELINES_CORES that all cells share.
 * A slot is a locked byte of the file $PIPELINES_LOCKS, so a killed compiler frees its own.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int lock(int file, int how, short kind, off_t byte)
{
    struct flock range = {.l_type = kind, .l_start = byte, .l_len = 1};
    return fcntl(file, how, &range) == 0;
}

int main(int count, char **words)
{
    const char *path = getenv("PIPELINES_LOCKS");
    int file = path ? open(path, O_RDWR) : -1;
    /* Byte 0 is the queue. Only the first in it looks for a free slot. */
    if (file >= 0 && lock(file, F_OFD_SETLKW, F_WRLCK, 0)) {
        int cores = atoi(getenv("PIPELINES_CORES"));
        for (int slot = 0; !lock(file, F_OFD_SETLK, F_WRLCK, 1 + slot); slot = (slot + 1) % cores)
            if (slot == cores - 1)
                usleep(1000);
        lock(file, F_OFD_SETLK, F_UNLCK, 0);
    }
    if (count > 1)
        execvp(words[1], words + 1);
    perror(words[1]);
    return 127;
}
