/* Expands the table of calls into its rows and hooks. */
#include "watch.h"

_Static_assert((int)FN_COUNT <= (int)AG_MAX_FUNCTIONS, "the header has no room for every function");
_Static_assert((int)KIND_COUNT <= (int)AG_MAX_KINDS, "the header has no room for every kind");

#define DOES(what) .action = AG_##what
#define ACQUIRES(what) .action = AG_ACQUIRE, .kind = KIND_##what
#define RELEASES(what) .action = AG_RELEASE, .kind = KIND_##what
#define ORDERS(what) .action = AG_ORDER, .op = AG_OP_##what
#define CREATES .returns = AG_RETURNS_HANDLE
#define SINCE(generation) .since = AG_CANN_##generation
#define BOUND .needs_context = 1
#define QUEUES BOUND, .same_context = 1
/* A struct passed by value takes no register on x86-64, and one (its address) on aarch64. */
#ifdef __x86_64__
#define AFTER_BIG_STRUCT 1
#else
#define AFTER_BIG_STRUCT 2
#endif

ag_row ag_rows[FN_COUNT] = {
    {.name = ""},
#define CALL(function, ...) {.name = #function, __VA_ARGS__},
#define WIDE_CALL CALL
#include "calls.def"
#undef CALL
#undef WIDE_CALL
};

static const bool is_wide[FN_COUNT] = {
#define CALL(...)
#define WIDE_CALL(function, ...) [FN_##function] = true,
#include "calls.def"
#undef CALL
#undef WIDE_CALL
};

enum { HANDLES, BYTES };

const ag_kind_row ag_kinds[KIND_COUNT] = {
    {.name = ""},
#define KIND(constant, name, unit, release, ...) {name, unit, FN_##release, __VA_ARGS__},
#include "kinds.def"
#undef KIND
};

ag_address ag_real[AG_BANKS][FN_COUNT];
ag_address ag_entry[FN_COUNT];

#define NARROW(T) T a, T b, T c, T d, T e, T f
#define WIDE(T) NARROW(T), T g, T h, T i, T j, T k, T l, T m, T n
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

ag_word ag_forward(ag_function function, ag_address target, const ag_word *w) {
    if (!is_wide[function])
        return ((ag_word(*)(NARROW(ag_word)))target)(w[1], w[2], w[3], w[4], w[5], w[6]);
    return ((ag_word(*)(WIDE(ag_word)))target)(w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9],
                                               w[10], w[11], w[12], w[13], w[14]);
}

int ag_ask(ag_function function, ag_word a, ag_word b, ag_word c) {
    ag_address target = ag_target(function);
    return target ? ((int (*)(ag_word, ag_word, ag_word))target)(a, b, c) : AG_MISSING;
}

const ag_row *ag_row_of(int function) {
    return function >= 0 && function < FN_COUNT ? &ag_rows[function] : NULL;
}

const ag_kind_row *ag_kind_of(int kind) {
    return kind >= 0 && kind < KIND_COUNT ? &ag_kinds[kind] : NULL;
}

int ag_layout(void) {
    return AG_EDITION;
}
