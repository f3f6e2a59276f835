/* Preloaded when a run that crashed is repeated, this holds a dying process for stacks.sh. */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

static int fatal;

static void release(int number)
{
    signal(fatal, SIG_DFL);
    kill(getpid(), fatal);
}

static void hold(int number)
{
    char name[16];
    snprintf(name, sizeof name, "crashed-%d", number);
    fatal = number;
    signal(SIGCONT, release);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    prctl(PR_SET_NAME, name);
    for (;;)
        pause();
}

__attribute__((constructor)) static void start(void)
{
    static char spare[1 << 16]; /* the stack itself may have overflowed */
    int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS, 0}, *each;
    struct sigaction action = {.sa_handler = hold, .sa_flags = SA_ONSTACK | SA_NODEFER};
    sigaltstack(&(stack_t){.ss_sp = spare, .ss_size = sizeof spare}, NULL);
    for (each = signals; *each; each++)
        sigaction(*each, &action, NULL);
}
