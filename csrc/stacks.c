/* Native frames, and whole stacks. Readers turn a library and an address into a source line. */
#include <execinfo.h>
#include <stdlib.h>
#include <unistd.h>

#include "interpose.h"
#include "threads.h"

static bool wants_native_stacks;

void ag_stacks_prepare(void) {
    const char *setting = getenv("ACL_GUARD_NATIVE");
    if (setting && strcmp(setting, "1") == 0 && !wants_native_stacks) {
        void *first;
        store_relaxed(&wants_native_stacks, true);
        backtrace(&first, 1); /* Its first use loads the unwinder, which a wrapper must not do. */
    }
}

COLD static uint32_t describe_native_frame(ag_ledger *ledger, const void *address) {
    char path[PATH_MAX], resolved[PATH_MAX];
    uintptr_t base;
    if (!ag_module_at(address, path, &base))
        return 0;
    const char *file = realpath(path[0] ? path : "/proc/self/exe", resolved) ? resolved : path;
    ag_frame frame = {.file = ag_intern_text(ledger, file), .position = (uintptr_t)address - base};
    return ag_intern(ledger, &frame, sizeof frame, 0);
}

static inline uint32_t native_frame(ag_thread *thread, const void *address) {
    ag_known_name *known = ag_known_frame_at(thread, (uintptr_t)address);
    uint64_t fingerprint = hash_pair((uintptr_t)address, load_relaxed(&ag_unload_count));
    if (known->fingerprint != fingerprint)
        *known = (ag_known_name){fingerprint, describe_native_frame(thread->ledger, address)};
    return known->id;
}

/* The frames inside `caller` are our own. */
COLD static size_t native_frames(ag_thread *thread, const void *caller, uint32_t *frames) {
    void *addresses[AG_MAX_NATIVE_FRAMES];
    int depth = backtrace(addresses, AG_MAX_NATIVE_FRAMES), at = 0;
    while (at < depth && addresses[at] != caller)
        at++;
    size_t count = 0;
    for (at++; at < depth; at++)
        count += (frames[count] = native_frame(thread, addresses[at])) != 0;
    return count;
}

COLD static uint32_t intern_stack(ag_ledger *ledger, const uint32_t *frames, size_t count) {
    return count ? ag_intern(ledger, frames, count * sizeof *frames, 0) : 0;
}

uint32_t ag_stack(ag_thread *thread, const void *caller) {
    uint32_t frames[AG_MAX_NATIVE_FRAMES + AG_MAX_PYTHON_FRAMES];
    size_t count = 0;
    if (caller) {
        count += (frames[0] = native_frame(thread, caller)) != 0;
        if (load_relaxed(&wants_native_stacks))
            count += native_frames(thread, caller, frames + count);
    }
    count += ag_python_frames(thread, frames + count);
    uint64_t hash = 0;
    for (size_t at = 0; at < count; at++)
        hash += hash_pair(frames[at], at * 0xff51afd7ed558ccdu);
    ag_known_name *known = ag_known_name_at(thread, hash);
    if (known->fingerprint != hash)
        *known = (ag_known_name){hash, intern_stack(thread->ledger, frames, count)};
    return known->id;
}
