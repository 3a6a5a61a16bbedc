/* What each generation of CANN can do. Nothing else, in C or Python, tests a version. */
#include "watch.h"

static enum ag_generation generation = AG_CANN_8_5;

/* aclrtGetVersion gives the version of the interface, which is 1.1 in CANN 5 and 1.16 in 8.5. */
void ag_learn_generation(void) {
    int32_t major = 0, minor = 0, patch;
    bool is_old = !ag_ask(FN_aclrtGetVersion, (ag_word)&major, (ag_word)&minor, (ag_word)&patch) &&
                  major == 1 && minor < 16;
    store_relaxed(&generation, !is_old ? AG_CANN_8_5 : minor > 1 ? AG_CANN_6 : AG_CANN_5);
}

ag_address ag_target(ag_function function) {
    return load_relaxed(&generation) >= ag_rows[function].since ? load_acquire(&ag_entry[function])
                                                                : NULL;
}

bool ag_runtime_offers(int function) {
    return ag_target(function) != NULL;
}

bool ag_runtime_has(enum ag_feature feature) {
    switch (feature) {
    case AG_EX_EVENTS:
        return ag_runtime_offers(FN_aclrtCreateEventExWithFlag);
    case AG_COUNTED_RESETS:
    case AG_DEFERRED_DESTROY:
    case AG_UNALIGNED_COPIES:
        return load_relaxed(&generation) >= AG_CANN_8_5;
    }
    return false;
}

int ag_ask(ag_function function, ag_word a, ag_word b, ag_word c) {
    ag_address target = ag_target(function);
    return target ? ((int (*)(ag_word, ag_word, ag_word))target)(a, b, c) : AG_MISSING;
}
