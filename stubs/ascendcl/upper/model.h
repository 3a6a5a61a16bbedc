/* How a model gets its device memory, which depends on the layout. Both may block. */
#pragma once

#include "../stand_in.h"

aclError allocate_weights(void **pointer, size_t size);
aclError free_weights(void *pointer);
