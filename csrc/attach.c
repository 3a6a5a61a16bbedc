/* A library that Python loads only to run ag_attach under the loader's lock. */
#include "calls.h"

__attribute__((constructor)) static void attach(void) {
    ag_attach();
}
