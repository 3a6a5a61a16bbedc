/* Every process of a job maps the job's file, which `acl_guard/ledger/roll.py` makes and reads. The
 * mapping still leads there after a change of user or namespace, and shows who is yet to end. */
#include "job.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base.h"
#include "folder.h"
#include "interpose.h"

enum { MOST_ESCAPES = 255, MEMBERS_BYTE = 1 };

/* A program has one entry for each way of escape, however often and by whatever path it starts. */
typedef struct {
    uint64_t key; /* 0 while the entry is free. */
    uint8_t escape;
    char path[119];
} roll_entry;

typedef struct {
    uint32_t lost_pid; /* See ag_tell_job_of_loss. */
    uint32_t has_overflowed;
    roll_entry entries[MOST_ESCAPES];
} job_roll;

static char job_id[17], job_folder[PATH_MAX - 64], job_file[PATH_MAX], core_file[PATH_MAX];
static job_roll *roll; /* NULL if it is out of reach, or the folder had no room for it. */

/* As with a ledger, only the mapping keeps the lock. A forked child inherits this one. */
static void map_roll(void) {
    int file = open(job_file, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return;
    fcntl(file, F_OFD_SETLK,
          &(struct flock){.l_type = F_RDLCK, .l_start = MEMBERS_BYTE, .l_len = 1});
    struct stat status;
    void *mapped = mmap(NULL, sizeof *roll, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped != MAP_FAILED && fstat(file, &status) == 0 && status.st_size == sizeof *roll)
        roll = mapped;
    close(file);
}

/* Also called by hand, as another library's constructor may come before ours. */
__attribute__((constructor)) static void join_job(void) {
    static bool is_done;
    if (is_done)
        return;
    is_done = true;
    const char *id = getenv("ACL_GUARD_JOB"), *folder = getenv("ACL_GUARD_DIR");
    if (!id || !folder || strchr(id, '/'))
        return;
    snprintf(job_id, sizeof job_id, "%s", id);
    snprintf(job_folder, sizeof job_folder, "%s", folder);
    snprintf(job_file, sizeof job_file, "%s/%s.job", job_folder, job_id);
    uintptr_t base;
    ag_module_at(&is_done, core_file, &base);
    map_roll();
}

const char *ag_job_id(void) {
    join_job();
    return job_id;
}

const char *ag_job_folder(void) {
    join_job();
    return job_folder;
}

bool ag_job_is_in_sight(void) {
    join_job();
    return access(job_file, F_OK) == 0;
}

/* The job's socket, which is in the abstract namespace, or -1 if that is not ours any more. */
static int connect_to_job(void) {
    struct sockaddr_un address = {AF_UNIX, "\0acl_guard-"};
    char *end = stpcpy(strchr(address.sun_path + 1, '\0'), job_id);
    int line = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (line < 0 || !connect(line, (void *)&address, (socklen_t)(end - (char *)&address)))
        return line;
    close(line);
    return -1;
}

/* If the socket's queue is full, the job has bad news enough. */
void ag_tell_job_of_loss(void) {
    if (!*ag_job_id())
        return;
    pid_t pid = getpid();
    int line = connect_to_job();
    if (line >= 0) {
        send(line, &pid, sizeof pid, MSG_DONTWAIT | MSG_NOSIGNAL);
        close(line);
    } else if (roll) {
        store_relaxed(&roll->lost_pid, (uint32_t)pid);
    }
}

static bool has_setting(char *const *environment, const char *start, const char *value) {
    for (; environment && *environment; environment++)
        if (strncmp(*environment, start, strlen(start)) == 0)
            return strcmp(*environment + strlen(start), value) == 0;
    return false;
}

/* A program that has only the socket can still speak for itself, if it comes to use ACL. */
static bool is_cut_off(void) {
    if (core_file[0] == '/' && access(core_file, R_OK) != 0)
        return true;
    if (ag_job_is_in_sight())
        return false;
    int line = connect_to_job();
    if (line >= 0)
        close(line);
    return line < 0;
}

static enum ag_escape escape_of_start(const char *path, char *const *environment) {
    if (!ag_is_preloaded(environment) || !has_setting(environment, "ACL_GUARD_JOB=", job_id) ||
        !has_setting(environment, "ACL_GUARD_DIR=", job_folder))
        return AG_ESCAPE_ENVIRONMENT;
    return is_cut_off() ? AG_ESCAPE_SANDBOX : ag_escape_of(path);
}

static void enter_on_roll(const char *path, enum ag_escape escape) {
    const char *name = basename(path);
    struct stat status;
    uint64_t file = stat(path, &status) == 0 ? hash_pair(status.st_dev, status.st_ino) : 0;
    uint64_t key = hash_pair(hash_pair(hash_bytes(name, strlen(name)), file), escape) | 1;
    for (roll_entry *entry = roll->entries; entry < roll->entries + MOST_ESCAPES; entry++) {
        uint64_t found = 0;
        if (__atomic_compare_exchange_n(&entry->key, &found, key, false, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED)) {
            const char *shown = strlen(path) < sizeof entry->path ? path : name;
            memcpy(entry->path, shown, strnlen(shown, sizeof entry->path));
            store_release(&entry->escape, (uint8_t)escape);
            return;
        }
        if (found == key)
            return;
    }
    store_relaxed(&roll->has_overflowed, 1);
}

void ag_job_note_start(const char *path, char *const *environment) {
    enum ag_escape escape = *ag_job_id() ? escape_of_start(path, environment) : AG_NO_ESCAPE;
    if (escape && roll)
        enter_on_roll(path, escape);
    else if (escape)
        ag_tell_job_of_loss();
}
