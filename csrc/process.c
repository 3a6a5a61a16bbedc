/* How a process ends and starts others. The replacements for libc's functions take effect only when
 * the core is preloaded, as under `acl-guard run`. */
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "folder.h"
#include "interpose.h"
#include "threads.h"

/* Looked up early, as dlsym is not safe after a fork. */
static struct {
    __typeof__(execve) *execve, *execvpe;
    __typeof__(posix_spawn) *posix_spawn, *posix_spawnp;
    __typeof__(system) *system;
    __typeof__(popen) *popen;
    __typeof__(_exit) *exit;
} libc;

static pid_t first_pid;
static char job_folder[PATH_MAX - 64], job_name[32], job_file[PATH_MAX];

__attribute__((constructor)) static void start_process(void) {
    if (first_pid)
        return;
    libc.execve = dlsym(RTLD_NEXT, "execve");
    libc.execvpe = dlsym(RTLD_NEXT, "execvpe");
    libc.posix_spawn = dlsym(RTLD_NEXT, "posix_spawn");
    libc.posix_spawnp = dlsym(RTLD_NEXT, "posix_spawnp");
    libc.system = dlsym(RTLD_NEXT, "system");
    libc.popen = dlsym(RTLD_NEXT, "popen");
    libc.exit = dlsym(RTLD_NEXT, "_exit");
    first_pid = getpid();
    const char *folder = getenv("ACL_GUARD_DIR"), *job = getenv("ACL_GUARD_JOB");
    if (folder && job) {
        snprintf(job_folder, sizeof job_folder, "%s", folder);
        snprintf(job_name, sizeof job_name, "%s", job);
        snprintf(job_file, sizeof job_file, "%s/%s.job", job_folder, job_name);
    }
}

/* This only writes: releasing here would race the runtime's own destructors. */
__attribute__((destructor)) static void end_process(void) {
    /* A forked child may have inherited the loader's list locked, from any code that walks it. */
    if (getpid() == first_pid || ag_ledger_if_any())
        ag_check_hooks();
    ag_ledger_end();
}

/* For a forked child this is the normal way out. Any other process has skipped its exit handlers,
 * and what they would have released is unknown. */
EXPORT void _exit(int status) {
    if (getpid() != first_pid)
        ag_ledger_end();
    if (libc.exit) /* It may be a sanitizer's, which has its own status to give. */
        libc.exit(status);
    for (;;)
        syscall(SYS_exit_group, status);
}

EXPORT void _Exit(int status) {
    _exit(status);
}

/* ASan refuses to start after a preloaded library, which might have replaced malloc. This one has
 * not. `run` says the same in ASAN_OPTIONS, for a program that has this function of its own. */
EXPORT const char *__asan_default_options(void) {
    return "verify_asan_link_order=0";
}

static bool has_setting(char *const *environment, const char *start, const char *value) {
    for (; environment && *environment; environment++)
        if (strncmp(*environment, start, strlen(start)) == 0)
            return strcmp(*environment + strlen(start), value) == 0;
    return false;
}

static bool has_job(char *const *environment) {
    return has_setting(environment, "ACL_GUARD_JOB=", job_name) &&
           has_setting(environment, "ACL_GUARD_DIR=", job_folder);
}

/* Tell `run` of a program that starts out of its sight. Safe between fork and exec. */
static void note_start(const char *program, char *const *environment) {
    start_process(); /* Another library's constructor may come before ours. */
    if (!job_file[0] || !program || (ag_is_preloaded(environment) && has_job(environment)))
        return;
    if (strchr(program, '/') && access(program, X_OK) != 0) /* Just a step in a search of PATH. */
        return;
    int file = open(job_file, O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC);
    size_t size = strlen(program) + 1;
    if (file < 0 || !ag_is_allowed_file_size((size_t)lseek(file, 0, SEEK_END) + size) ||
        write(file, program, size) != (ssize_t)size)
        ag_tell_job_of_loss();
    if (file >= 0)
        close(file);
}

EXPORT int execve(const char *path, char *const args[], char *const environment[]) {
    note_start(path, environment);
    return libc.execve(path, args, environment);
}

EXPORT int execvpe(const char *file, char *const args[], char *const environment[]) {
    note_start(file, environment);
    return libc.execvpe(file, args, environment);
}

EXPORT int execv(const char *path, char *const args[]) {
    return execve(path, args, environ);
}

EXPORT int execvp(const char *file, char *const args[]) {
    return execvpe(file, args, environ);
}

/* The C library's own would reach the kernel without passing through the functions above. */
static int exec_listed(__typeof__(execve) *exec, const char *path, const char *first, va_list rest,
                       bool has_environment) {
    va_list counting;
    va_copy(counting, rest);
    size_t count = 1;
    for (const char *arg = first; arg; arg = va_arg(counting, const char *))
        count++;
    va_end(counting);

    char *args[count];
    for (size_t at = 0; at < count; at++)
        args[at] = at ? va_arg(rest, char *) : (char *)first;
    return exec(path, args, has_environment ? va_arg(rest, char *const *) : environ);
}

#define EXEC_LISTED(name, exec, has_environment)                                                   \
    EXPORT int name(const char *path, const char *first, ...) {                                    \
        va_list rest;                                                                              \
        va_start(rest, first);                                                                     \
        int result = exec_listed(exec, path, first, rest, has_environment);                        \
        va_end(rest);                                                                              \
        return result;                                                                             \
    }

EXEC_LISTED(execl, execve, false)
EXEC_LISTED(execle, execve, true)
EXEC_LISTED(execlp, execvpe, false)

EXPORT int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes, char *const args[],
                       char *const environment[]) {
    note_start(path, environment);
    return libc.posix_spawn(pid, path, actions, attributes, args, environment);
}

EXPORT int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *attributes, char *const args[],
                        char *const environment[]) {
    note_start(file, environment);
    return libc.posix_spawnp(pid, file, actions, attributes, args, environment);
}

EXPORT int system(const char *command) {
    note_start("/bin/sh", environ);
    return libc.system(command);
}

EXPORT FILE *popen(const char *command, const char *mode) {
    note_start("/bin/sh", environ);
    return libc.popen(command, mode);
}
