/* Inside one library, the vendor's functions never call one another's public names. */
#include "../upper/model.h"
#include "../work.h"

aclError allocate_weights(void **pointer, size_t size) {
    return allocate_padded(pointer, size);
}

aclError free_weights(void *pointer) {
    return release_memory(DEVICE_MEMORY, pointer);
}
