/* What the generated cffi module includes. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "layout.h"

#include "api.h"

int ag_binding_layout(void) {
    return AG_EDITION;
}
