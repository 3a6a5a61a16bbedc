/* Native frames, and whole stacks. Readers turn a library and an address into a source line. */
#include <execinfo.h>
#include <stdlib.h>
#include <unistd.h>

#include "interpose.h"
#include "watch.h"

static bool wants_native_stacks;

void ag_stacks_prepare(void) {
    const char *setting = getenv("ACL_GUARD_NATIVE");
    if (setting && strcmp(setting, "1") == 0 && !wants_native_stacks) {
        void *first;
        store_relaxed(&wants_native_stacks, true);
        backtrace(&first, 1); /* Its first use loads the unwinder, which a wrapper must not do. */
    }
}

COLD static void describe_native_frame(ag_ledger *ledger, const void *address,
                                       ag_known_name *known) {
    char path[PATH_MAX], resolved[PATH_MAX];
    uintptr_t base;
    if (!ag_module_at(address, path, &base))
        return;
    const char *file = realpath(path[0] ? path : "/proc/self/exe", resolved) ? resolved : path;
    ag_frame frame = {.file = ag_intern_text(ledger, file), .position = (uintptr_t)address - base};
    known->id = ag_intern(ledger, &frame, sizeof frame, 0);
    known->caller = ag_caller_in(file, base);
}

static inline const ag_known_name *native_frame(ag_thread *thread, const void *address) {
    ag_known_name *known = ag_known_frame_at(thread, (uintptr_t)address);
    uint64_t fingerprint = hash_pair((uintptr_t)address, load_relaxed(&ag_unload_count));
    if (known->fingerprint != fingerprint) {
        *known = (ag_known_name){.fingerprint = fingerprint};
        describe_native_frame(thread->ledger, address, known);
    }
    return known;
}

ag_caller ag_caller_at(ag_thread *thread, const void *caller) {
    return native_frame(thread, caller)->caller;
}

/* The frames inside `caller` are our own. */
static void add_native_callers(ag_thread *thread, const void *caller, ag_frames *frames) {
    void *addresses[AG_MAX_NATIVE_FRAMES];
    int depth = backtrace(addresses, AG_MAX_NATIVE_FRAMES), at = 0;
    while (at < depth && addresses[at] != caller)
        at++;
    for (at++; at < depth; at++)
        ag_frames_add(frames, native_frame(thread, addresses[at])->id);
}

COLD static uint32_t learn_stack(ag_thread *thread, const void *caller, uint32_t innermost) {
    ag_frames frames = {0};
    ag_frames_add(&frames, innermost);
    bool is_whole = caller && load_relaxed(&wants_native_stacks);
    if (is_whole)
        add_native_callers(thread, caller, &frames);
    uint64_t hash = hash_pair(ag_python_frames(thread, &frames), innermost);
    size_t size = frames.count * sizeof *frames.ids;
    uint32_t id = size ? ag_intern(thread->ledger, frames.ids, size, 0) : 0;
    if (!is_whole) /* The hash says nothing of the native callers. */
        *ag_known_name_at(thread, hash) = (ag_known_name){hash, .id = id};
    return id;
}

uint32_t ag_stack(ag_thread *thread, const void *caller) {
    uint32_t innermost = caller ? native_frame(thread, caller)->id : 0;
    uint64_t hash = hash_pair(ag_python_frames(thread, NULL), innermost);
    const ag_known_name *known = ag_known_name_at(thread, hash);
    return known->fingerprint == hash ? known->id : learn_stack(thread, caller, innermost);
}
