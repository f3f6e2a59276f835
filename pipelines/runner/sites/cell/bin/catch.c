/*
 * Holds a process that crashes, so that gdb can attach and print its stack, with no core file.
 * CrashCatcher in repeats/stacks.py preloads it into every program when a run that crashed is
 * repeated. stacks.sh finds the process by the name that it takes here, and sends SIGCONT when done.
 */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

static const int CRASH_SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};

static int caught_signal;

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
    snprintf(thread_name, sizeof thread_name, "crashed-%d", signal_number);
    caught_signal = signal_number;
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
