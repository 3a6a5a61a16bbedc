#include "folder.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base.h"

const bool ag_is_guest = false;

/* As they were at the start, since a program may clear its environment before it uses ACL. */
static char job_id[17], job_folder[PATH_MAX];

/* Also called by hand, as another library's constructor may come before ours. */
__attribute__((constructor)) static void remember_job(void) {
    static bool is_done;
    if (is_done)
        return;
    is_done = true;
    const char *id = getenv("ACL_GUARD_JOB"), *folder = getenv("ACL_GUARD_DIR");
    if (id && folder && !strchr(id, '/')) {
        snprintf(job_id, sizeof job_id, "%s", id);
        snprintf(job_folder, sizeof job_folder, "%s", folder);
    }
}

/* Make the folder, and name it absolutely, as the program may change directory. */
static bool find_folder(char folder[PATH_MAX]) {
    char named[PATH_MAX];
    const char *chosen = job_id[0] ? job_folder : getenv("ACL_GUARD_DIR");
    size_t length = chosen && *chosen
                        ? (size_t)snprintf(named, sizeof named, "%s", chosen)
                        : (size_t)snprintf(named, sizeof named, "/dev/shm/acl_guard-%u", geteuid());
    if (length >= sizeof named)
        return false;
    while (length > 1 && named[length - 1] == '/')
        named[--length] = '\0'; /* With the slash, lstat would follow a link. */

    struct stat status;
    mkdir(named, 0700);
    return lstat(named, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           realpath(named, folder);
}

bool ag_ledger_path(char path[PATH_MAX], char id[64]) {
    remember_job();
    uint64_t unique = hash_pair((uint64_t)clock_ns(CLOCK_REALTIME), (uintptr_t)path);
    snprintf(id, 64, "%s-%d-%016lx", job_id[0] ? job_id : "solo", getpid(), unique);
    if (!find_folder(path) || strlen(path) > PATH_MAX - 128)
        return false;
    strcat(strcat(path, "/"), id);
    return true;
}

/* A socket in the abstract namespace. If its queue is full, the job has bad news enough. */
void ag_tell_job_of_loss(void) {
    remember_job();
    if (!job_id[0])
        return;
    struct sockaddr_un address = {AF_UNIX, "\0acl_guard-"};
    char *end = stpcpy(strchr(address.sun_path + 1, '\0'), job_id);
    pid_t pid = getpid();
    int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (sender < 0)
        return;
    sendto(sender, &pid, sizeof pid, MSG_DONTWAIT | MSG_NOSIGNAL, (struct sockaddr *)&address,
           (socklen_t)(end - (char *)&address));
    close(sender);
}
