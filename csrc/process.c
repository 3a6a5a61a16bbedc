/* How a process ends and starts others. The replacements for libc's functions take effect only when
 * the core is preloaded, as under `acl-guard run`. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "folder.h"
#include "interpose.h"
#include "job.h"
#include "threads.h"

/* Looked up early, as dlsym is not safe after a fork. */
static struct {
    __typeof__(execve) *execve, *execvpe;
    __typeof__(fexecve) *fexecve;
    __typeof__(posix_spawn) *posix_spawn, *posix_spawnp;
    __typeof__(system) *system;
    __typeof__(popen) *popen;
    __typeof__(_exit) *exit;
} libc;

static pid_t first_pid;

__attribute__((constructor)) static void start_process(void) {
    if (first_pid)
        return;
    libc.execve = dlsym(RTLD_NEXT, "execve");
    libc.execvpe = dlsym(RTLD_NEXT, "execvpe");
    libc.fexecve = dlsym(RTLD_NEXT, "fexecve");
    libc.posix_spawn = dlsym(RTLD_NEXT, "posix_spawn");
    libc.posix_spawnp = dlsym(RTLD_NEXT, "posix_spawnp");
    libc.system = dlsym(RTLD_NEXT, "system");
    libc.popen = dlsym(RTLD_NEXT, "popen");
    libc.exit = dlsym(RTLD_NEXT, "_exit");
    first_pid = getpid();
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

/* Returns whether there is such a program, as a start may be just a step in a search of PATH. Like
 * the two functions below, it is safe between fork and exec. */
static bool note_start(const char *path, char *const *environment) {
    start_process(); /* Another library's constructor may come before ours. */
    int error = errno, cancel_state = hold_cancellation();
    struct stat status;
    bool is_program =
        path && access(path, X_OK) == 0 && stat(path, &status) == 0 && S_ISREG(status.st_mode);
    if (is_program)
        ag_job_note_start(path, environment);
    pthread_setcancelstate(cancel_state, NULL);
    errno = error;
    return is_program;
}

/* The C library's own search does not pass through execve. */
static void note_start_on_path(const char *file, char *const *environment) {
    const char *folders = getenv("PATH") ? getenv("PATH") : "/bin:/usr/bin";
    if (!file || strchr(file, '/') || strlen(file) > NAME_MAX) {
        note_start(file, environment);
        return;
    }
    char path[PATH_MAX + NAME_MAX + 2];
    do {
        size_t length = strcspn(folders, ":");
        char *end = mempcpy(path, folders, length < PATH_MAX ? length : PATH_MAX);
        strcpy(stpcpy(end, length ? "/" : ""), file);
        folders += length;
    } while (!note_start(path, environment) && *folders++);
}

/* Of `file` in the open folder, or with no `file` of the open file itself. */
static void note_start_at(int descriptor, const char *file, char *const *environment) {
    if (descriptor < 0 || !file || *file == '/' || strlen(file) >= PATH_MAX) {
        note_start(file, environment);
        return;
    }
    char link[32], path[2 * PATH_MAX + 2];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    ssize_t length = readlink(link, path, PATH_MAX);
    strcpy(stpcpy(path + (length > 0 ? length : 0), *file ? "/" : ""), file);
    if (!note_start(path, environment)) /* The file may have no name. */
        note_start(link, environment);
}

EXPORT int execve(const char *path, char *const args[], char *const environment[]) {
    note_start(path, environment);
    return libc.execve(path, args, environment);
}

EXPORT int execvpe(const char *file, char *const args[], char *const environment[]) {
    note_start_on_path(file, environment);
    return libc.execvpe(file, args, environment);
}

EXPORT int fexecve(int file, char *const args[], char *const environment[]) {
    note_start_at(file, "", environment);
    return libc.fexecve(file, args, environment);
}

/* Straight to the kernel, as the C library has had this only since 2.34. */
EXPORT int execveat(int folder, const char *file, char *const args[], char *const environment[],
                    int flags) {
    note_start_at(folder, file, environment);
    return (int)syscall(SYS_execveat, folder, file, args, environment, flags);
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
    note_start_on_path(file, environment);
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
