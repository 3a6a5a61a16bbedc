/* A process that stands beside the program of `acl-guard run`, so that whoever signals the program
 * as one of many signals this too. It starts with every signal blocked, and a socket as its input.
 *
 * A question is the program's pid. The answer is the signals that have come since the last one,
 * each with its sender, and then zeroes. */
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "base.h"

int main(void) {
    pid_t program = 0;
    sigset_t all;
    sigfillset(&all);
    while (read(STDIN_FILENO, &program, sizeof program) == sizeof program) {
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
