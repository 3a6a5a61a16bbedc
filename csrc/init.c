/* aclInit and aclFinalize. A guard that came first must not spoil the program's own aclInit. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "watch.h"

/* Whether a settings file may say anything. The usual one is "{}". */
static bool has_settings(const char *path) {
    if (!path || !*path)
        return false;
    char text[512];
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t size = file < 0 ? -1 : read(file, text, sizeof text);
    if (file >= 0)
        close(file);
    return size < 0 || size == sizeof text || memchr(text, '"', (size_t)size);
}

COLD static void announce_lost_settings(const char *path) {
    static const char message[] =
        "acl_guard: CANN ignores the settings file of this aclInit, because an acl_guard.Device "
        "has initialised ACL already. Call aclInit, or start torch_npu, before the first Device.\n";
    int saved_errno = errno, cancel_state = hold_cancellation();
    if (has_settings(path))
        (void)!write(STDERR_FILENO, message, sizeof message - 1);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}

COLD int ag_count_init(const ag_call *call, int code) {
    ag_ledger *ledger = call->thread->ledger;
    ag_header *header = ledger->header;
    bool is_init = call->row->action == AG_INIT;
    if (code && !(is_init && code == ACL_REPEAT_INITIALIZE))
        return code;

    ag_lock(ledger);
    bool would_be_first = is_init && code && ledger->is_init_ours && !call->by_guard;
    if (is_init)
        header->init_count++;
    else
        header->init_count = call->row->forced || !header->init_count ? 0 : header->init_count - 1;
    ledger->is_init_ours = is_init && call->by_guard && (!code || ledger->is_init_ours);
    ag_ledger_note_use(ledger);
    ag_unlock(ledger);

    if (would_be_first)
        announce_lost_settings((const char *)call->args[1]);
    return would_be_first ? 0 : code;
}
