/* Native frames, and whole stacks. Readers turn a library and an address into a source line. */
#include <execinfo.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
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

/* The program's own file has no `path`, and may have been replaced since it started. */
static void find_file(const char *path, char file[PATH_MAX]) {
    if (realpath(path[0] ? path : "/proc/self/exe", file))
        return;
    ssize_t size = path[0] ? -1 : readlink("/proc/self/exe", file, PATH_MAX - 1);
    if (size < 0) {
        strcpy(file, path);
        return;
    }
    file[size] = '\0';
    char *suffix = strstr(file, " (deleted)");
    if (suffix)
        *suffix = '\0';
}

/* What a reader compares with the file: the build id, or else the size and time of change. */
static void find_build(const void *address, const char *path, char build[AG_BUILD_SIZE]) {
    struct stat status;
    if (!ag_module_build_id(address, build) && !stat(path[0] ? path : "/proc/self/exe", &status))
        snprintf(build, AG_BUILD_SIZE, "%lld %lld", (long long)status.st_size,
                 (long long)status.st_mtim.tv_sec * NS_PER_SECOND + status.st_mtim.tv_nsec);
}

/* Native frames are as few as the calls in the program's code, so they are held for good. */
COLD static void describe_native_frame(ag_ledger *ledger, const void *address,
                                       ag_known_name *known) {
    char path[PATH_MAX], file[PATH_MAX + AG_BUILD_SIZE];
    uintptr_t base;
    if (!ag_module_at(address, path, &base))
        return;
    find_file(path, file);
    char *build = file + strlen(file) + 1;
    build[0] = '\0';
    find_build(address, path, build);
    size_t size = (size_t)(build - file) + strlen(build);
    ag_frame frame = {.file = ag_intern_held(ledger, AG_TEXT, file, size),
                      .position = (uintptr_t)address - base};
    known->id = frame.file == AG_LOST_NAME ? AG_LOST_NAME
                                           : ag_intern_held(ledger, AG_FRAME, &frame, sizeof frame);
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

/* Copy out the ids in order, with a 0 for those that were cut. Returns the end. */
static uint32_t *put_frames(uint32_t *out, const ag_frames *frames) {
    for (size_t depth = 0; depth < frames->count; depth++) {
        if (depth == AG_MAX_FRAMES - AG_OUTER_FRAMES && frames->count > AG_MAX_FRAMES) {
            *out++ = 0;
            depth = frames->count - AG_OUTER_FRAMES;
        }
        *out++ = frames->ids[ag_frame_place(depth)];
    }
    return out;
}

/* Add the Python frames to the `native` ones, whose hash is `native_hash`. */
COLD static uint32_t learn_stack(ag_thread *thread, void *const *native, size_t count,
                                 uint64_t native_hash) {
    ag_ledger *ledger = thread->ledger;
    uint32_t ids[2 * AG_MAX_FRAMES + 3];
    ag_frames frames = {0};
    for (size_t at = 0; at < count; at++)
        ag_frames_add(&frames, native_frame(thread, native[at])->id);
    uint32_t *end = put_frames(ids, &frames);
    if (count &&
        native + count == thread->unwound + AG_MAX_UNWOUND) /* The unwinder ran out of room. */
        *end++ = 0;

    ag_lock(ledger);
    ag_sweep_if_due(ledger);
    frames.count = 0;
    uint64_t hash = hash_pair(ag_python_frames(thread, &frames), native_hash);
    size_t size = (size_t)(put_frames(end, &frames) - ids) * sizeof *ids;
    uint32_t id = frames.has_lost ? AG_LOST_NAME
                  : size          ? ag_intern(ledger, AG_STACK, ids, size)
                                  : 0;
    if (id != AG_LOST_NAME)
        *ag_known_name_at(thread, hash) = (ag_known_name){hash, .id = id};
    ag_unlock(ledger);
    return id;
}

static inline uint32_t stack_with(ag_thread *thread, void *const *native, size_t count,
                                  uint64_t native_hash) {
    uint64_t hash = hash_pair(ag_python_frames(thread, NULL), native_hash);
    const ag_known_name *known = ag_known_name_at(thread, hash);
    return known->fingerprint == hash ? known->id : learn_stack(thread, native, count, native_hash);
}

/* The frames inside `caller` are our own. */
COLD static uint32_t whole_stack(ag_thread *thread, const void *caller) {
    void **native = thread->unwound, **end = native + backtrace(native, AG_MAX_UNWOUND);
    while (native < end && *native != caller)
        native++;
    if (native == end) {
        native = thread->unwound;
        *native = (void *)caller;
        end = native + 1;
    }
    size_t count = (size_t)(end - native);
    uint64_t hash = hash_bytes(native, count * sizeof *native);
    return stack_with(thread, native, count, hash_pair(hash, load_relaxed(&ag_unload_count)));
}

uint32_t ag_stack(ag_thread *thread, const void *caller) {
    if (!caller)
        return stack_with(thread, NULL, 0, 0);
    if (load_relaxed(&wants_native_stacks))
        return whole_stack(thread, caller);
    void *native = (void *)caller;
    return stack_with(thread, &native, 1, native_frame(thread, caller)->id);
}
