#include "folder.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base.h"
#include "job.h"

const bool ag_is_guest = false;

/* Make the folder, and name it absolutely, as the program may change directory. */
static bool find_folder(char folder[PATH_MAX]) {
    char named[PATH_MAX];
    const char *chosen = *ag_job_id() ? ag_job_folder() : getenv("ACL_GUARD_DIR");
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
    const char *job = ag_job_id();
    if (*job && !ag_job_is_in_sight()) /* A sandbox has a folder of its own under that name. */
        ag_tell_job_of_loss();
    uint64_t unique = hash_pair((uint64_t)clock_ns(CLOCK_REALTIME), (uintptr_t)path);
    snprintf(id, 64, "%s-%d-%016lx", *job ? job : "solo", getpid(), unique);
    if (!find_folder(path) || strlen(path) > PATH_MAX - 128)
        return false;
    strcat(strcat(path, "/"), id);
    return true;
}
