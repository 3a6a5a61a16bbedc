/* From a library of their own they do, so an interposer sees calls that the program never made. */
#include "../upper/model.h"

API aclError aclrtMalloc(void **devPtr, size_t size, int policy);
API aclError aclrtFree(void *devPtr);

aclError allocate_weights(void **pointer, size_t size) {
    const char *function = current_function();
    unlock();
    aclError error = aclrtMalloc(pointer, size, 0);
    enter(function);
    return error;
}

aclError free_weights(void *pointer) {
    const char *function = current_function();
    unlock();
    aclError error = aclrtFree(pointer);
    enter(function);
    return error;
}
