/* A process that stands beside the program of `acl-guard run`, so that whoever signals the program
 * as one of many signals this too. It starts with every signal blocked, and a socket as its input.
 *
 * A question is the program's pid. The answer is the signals that have come since the last one,
 * each with its sender, and then zeroes. A negated pid gets no answer: `run` is about to stop
 * because the program has, and needs waking if the program alone is continued or killed. */
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base.h"

enum { LOOK_EVERY_MS = 50 };

static bool is_stopped(pid_t program) {
    char path[32], line[128] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", program);
    FILE *file = fopen(path, "r");
    if (file) {
        line[fread(line, 1, sizeof line - 1, file)] = '\0';
        fclose(file);
    }
    const char *name_end = strrchr(line, ')');
    return name_end && (name_end[2] == 'T' || name_end[2] == 't');
}

/* Until `run` speaks again, as it may not have stopped yet when the first signal comes. */
static void wake_run_with(pid_t program) {
    pid_t run = getppid();
    while (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, LOOK_EVERY_MS) == 0)
        if (!is_stopped(program))
            kill(run, SIGCONT);
}

int main(void) {
    pid_t program = 0;
    sigset_t all;
    sigfillset(&all);
    while (read(STDIN_FILENO, &program, sizeof program) == sizeof program) {
        if (program < 0) {
            program = -program;
            wake_run_with(program);
            continue;
        }
        struct {
            int number;
            pid_t sender;
        } answer[256] = {0};
        size_t size = 0;
        siginfo_t received;
        while (size < LENGTH(answer) - 1 &&
               sigtimedwait(&all, &received, &(struct timespec){0}) > 0)
            if (received.si_pid != getppid()) {
                answer[size].number = received.si_signo;
                answer[size++].sender = received.si_pid;
            }
        if (write(STDIN_FILENO, answer, (size + 1) * sizeof *answer) < 0)
            break;
    }
    /* `run` ends its witnesses before it leaves, so it has met the SIGKILL that was the program's.
     */
    return program > 0 && kill(program, SIGKILL) != 0;
}
