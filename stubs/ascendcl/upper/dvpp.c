/* libacl_dvpp.so: memory for the image and video units. */
#include "../work.h"

enum { PADDING = 32 };

API aclError acldvppMalloc(void **devPtr, size_t size) {
    return CALL(allocate(DVPP_MEMORY, devPtr, size, PADDING));
}

API aclError acldvppFree(void *devPtr) {
    return CALL(release_memory(DVPP_MEMORY, devPtr));
}
