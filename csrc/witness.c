/* A process that stands beside the program of `acl-guard run`, so that whoever signals the program
 * as one of many signals this too. It starts with every signal blocked, and a socket as its input.
 *
 * Each byte that it reads is a question. The answer is the signals that it has received since the
 * last one, a byte each, and then a zero. */
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

int main(void) {
    const char *program = getenv("PROGRAM_PID");
    sigset_t all;
    sigfillset(&all);
    for (char question; read(STDIN_FILENO, &question, 1) == 1;) {
        char answer[256];
        size_t size = 0;
        siginfo_t received;
        while (size < sizeof answer - 1 && sigtimedwait(&all, &received, &(struct timespec){0}) > 0)
            if (received.si_pid != getppid())
                answer[size++] = (char)received.si_signo;
        answer[size++] = 0;
        if (write(STDIN_FILENO, answer, size) < 0)
            break;
    }
    /* `run` was killed, by the one deadly signal that it cannot pass on. */
    return program && atoi(program) > 0 && kill(atoi(program), SIGKILL) != 0;
}
