/* The functions that take the runtime's place: two for each row of the table of calls. */
#include "watch.h"

#define HOOK(function, bank, ARGS)                                                                 \
    static ag_word hook##bank##_##function(ARGS(ag_word)) {                                        \
        const ag_word args[] = {0, ARGS()};                                                        \
        ag_address target = load_acquire(&ag_real[bank][FN_##function]);                           \
        return ag_watch_hooked(FN_##function, target, args, __builtin_return_address(0));          \
    }
#define CALL(function, ...) HOOK(function, 0, NARROW) HOOK(function, 1, NARROW)
#define WIDE_CALL(function, ...) HOOK(function, 0, WIDE) HOOK(function, 1, WIDE)
#include "calls.def"
#undef CALL
#undef WIDE_CALL

const ag_address ag_hooks[AG_BANKS][FN_COUNT] = {
#define CALL(function, ...)                                                                        \
    [0][FN_##function] = (ag_address)hook0_##function,                                             \
    [1][FN_##function] = (ag_address)hook1_##function,
#define WIDE_CALL CALL
#include "calls.def"
#undef CALL
#undef WIDE_CALL
};
