/*
 * Holds a process that crashes, so that gdb can attach and print its stack, with no core file.
 * CrashCatcher in repeats/stacks.py preloads it into every program when a run that crashed is
 * repeated. stacks.sh finds the process by the name that it takes here, and sends SIGCONT when done.
 * A crash like one that was held before is let through. Each is noted as a file named SEEN…
 */
#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>
#include <unwind.h>

enum { MOST_FRAMES = 12, PAGE_BYTES = 4096 };

static const int CRASH_SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};

static int caught_signal;
static unsigned long stack_hash;
static int frames_hashed;
static __thread int is_unwinding __attribute__((tls_model("initial-exec")));
static sigjmp_buf before_unwinding;

/* Adds a frame to stack_hash. Only the place within its page is the same in every process. */
static _Unwind_Reason_Code hash_frame(struct _Unwind_Context *frame, void *unused)
{
    stack_hash = stack_hash * 1000003 + _Unwind_GetIP(frame) % PAGE_BYTES;
    return ++frames_hashed < MOST_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

/* Notes this crash, and says whether the same rank has had one with the same stack before. */
static int was_seen(void)
{
    const char *rank = getenv("RANK");
    char path[4096];

    is_unwinding = 1;
    if (!sigsetjmp(before_unwinding, 1))
        _Unwind_Backtrace(hash_frame, NULL);
    is_unwinding = 0;
    snprintf(path, sizeof path, "%s.%s.%d.%lx", SEEN, rank ? rank : "", caught_signal, stack_hash);
    return open(path, O_CREAT | O_EXCL, 0600) < 0 && errno == EEXIST;
}

/* Handles SIGCONT: lets the process die of the signal that it had caught. */
static void release(int unused)
{
    signal(caught_signal, SIG_DFL);
    kill(getpid(), caught_signal);
}

/* Handles a crash: names the thread after the signal, lets any debugger attach, and waits. */
static void hold(int signal_number)
{
    char thread_name[16];
    int is_first_thread;

    if (is_unwinding) /* the stack is too damaged to walk */
        siglongjmp(before_unwinding, 1);
    snprintf(thread_name, sizeof thread_name, "crashed-%d", signal_number);
    is_first_thread = __sync_bool_compare_and_swap(&caught_signal, 0, signal_number);
    if (is_first_thread && was_seen())
        release(0);
    signal(SIGCONT, release);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    prctl(PR_SET_NAME, thread_name);
    for (;;)
        pause();
}

__attribute__((constructor)) static void install_handlers(void)
{
    static char spare_memory[1 << 16]; /* the stack itself may have overflowed */
    stack_t spare_stack = {.ss_sp = spare_memory, .ss_size = sizeof spare_memory};
    /* With SA_NODEFER, release can deliver the signal while hold is still handling it. */
    struct sigaction action = {.sa_handler = hold, .sa_flags = SA_ONSTACK | SA_NODEFER};
    size_t index;

    sigaltstack(&spare_stack, NULL);
    for (index = 0; index < sizeof CRASH_SIGNALS / sizeof *CRASH_SIGNALS; index++)
        sigaction(CRASH_SIGNALS[index], &action, NULL);
}
