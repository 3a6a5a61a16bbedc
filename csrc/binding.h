/* What the generated cffi module includes. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "layout.h"

#include "api.h"

int ag_binding_layout(void) {
    return AG_EDITION;
}

/* Two savings in cffi's glue, which together are a tenth of a guard's cost. Nothing here reports
 * through errno, and CPython has a quicker conversion for the plain int that a token is. */
#undef _cffi_save_errno
#undef _cffi_restore_errno
#define _cffi_save_errno()
#define _cffi_restore_errno()

static inline uint64_t to_uint64(PyObject *number) {
    return PyLong_CheckExact(number) ? PyLong_AsUnsignedLong(number) : _cffi_to_c_u64(number);
}
#undef _cffi_to_c_u64
#define _cffi_to_c_u64 to_uint64
