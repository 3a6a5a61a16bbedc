/* Expands the tables of calls and kinds into their rows. */
#include "calls.h"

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
#define LEFT_OUT(why) .action = AG_UNLISTED, .reason = why
#define PASSES_ON "a buffer changes owner through queues and chains, even to another process"
#define ENDS_WITH_MODEL "what it gives may also end with its bundle or model"
#define GIVES_ARRAYS "it gives two arrays of descriptions, and a row has one handle"
#define CLOSED_SOURCE "the library's source is not public, so what else ends these is unknown"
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

ag_word ag_forward(ag_function function, ag_address target, const ag_word *w) {
    if (!is_wide[function])
        return ((ag_word(*)(NARROW(ag_word)))target)(w[1], w[2], w[3], w[4], w[5], w[6]);
    return ((ag_word(*)(WIDE(ag_word)))target)(w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9],
                                               w[10], w[11], w[12], w[13], w[14]);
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
