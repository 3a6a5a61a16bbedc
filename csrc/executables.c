/* What a program's file and environment tell, before it starts, of whether it will load the core.
 * All of this is safe between fork and exec. */
#include <fcntl.h>
#include <link.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base.h"
#include "interpose.h"

enum { MOST_INTERPRETERS = 4, SCRIPT_HEAD = 256 }; /* The kernel's limits. */

extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

bool ag_is_preloaded(char *const *environment) {
    for (; environment && *environment; environment++)
        if (strncmp(*environment, "LD_PRELOAD=", strlen("LD_PRELOAD=")) == 0)
            return strstr(*environment, "libacl_guard") != NULL;
    return false;
}

static bool honours_privileges(const char *path) {
    struct statvfs mount;
    return prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1 &&
           (statvfs(path, &mount) != 0 || !(mount.f_flag & ST_NOSUID));
}

/* The loader ignores LD_PRELOAD in a program that has other rights than its real user. */
static bool is_privileged(const char *path, const struct stat *status) {
    const mode_t set_group = S_ISGID | S_IXGRP;
    if (geteuid() != getuid() || getegid() != getgid())
        return true;
    bool asks = (status->st_mode & S_ISUID && status->st_uid != getuid()) ||
                ((status->st_mode & set_group) == set_group && status->st_gid != getgid()) ||
                (getuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0);
    return asks && honours_privileges(path);
}

static bool has_our_loader(int file, const ElfW(Ehdr) * header) {
    if (header->e_ident[EI_CLASS] != __ehdr_start.e_ident[EI_CLASS] ||
        header->e_machine != __ehdr_start.e_machine)
        return false;
    for (size_t index = 0; index < header->e_phnum; index++) {
        ElfW(Phdr) segment;
        off_t at = (off_t)(header->e_phoff + index * sizeof segment);
        if (pread(file, &segment, sizeof segment, at) != sizeof segment)
            break;
        if (segment.p_type == PT_INTERP)
            return true;
    }
    return false;
}

/* It names no loader either. `ldd` starts it as a program. */
static bool is_loader(const char *path) {
    return strncmp(basename(path), "ld-", 3) == 0 || strncmp(basename(path), "ld.so", 5) == 0;
}

static enum ag_escape escape_of(const char *path, int depth) {
    struct stat status;
    if (depth > MOST_INTERPRETERS || stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return AG_NO_ESCAPE;
    union {
        ElfW(Ehdr) elf;
        char text[SCRIPT_HEAD + 1];
    } head = {.text = ""};
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    bool is_static = file >= 0 && read(file, &head, SCRIPT_HEAD) >= (ssize_t)sizeof head.elf &&
                     memcmp(head.text, ELFMAG, SELFMAG) == 0 && !has_our_loader(file, &head.elf);
    if (file >= 0)
        close(file);

    if (strncmp(head.text, "#!", 2) == 0) {
        char *interpreter = head.text + 2 + strspn(head.text + 2, " \t");
        interpreter[strcspn(interpreter, " \t\n")] = '\0';
        return escape_of(interpreter, depth + 1);
    }
    if (is_privileged(path, &status))
        return AG_ESCAPE_PRIVILEGED;
    return is_static && !is_loader(path) ? AG_ESCAPE_STATIC : AG_NO_ESCAPE;
}

enum ag_escape ag_escape_of(const char *path) {
    return escape_of(path, 0);
}
