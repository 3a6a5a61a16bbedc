/* dladdr names the runtime's file for a function that is hooked. */
#include <dlfcn.h>

#include "client.h"

int main(void) {
    Dl_info found;
    CHECK(dladdr((void *)aclrtMalloc, &found));
    CHECK(strcmp(basename(found.dli_fname), "libascendcl.so") == 0);
    CHECK(strcmp(found.dli_sname, "aclrtMalloc") == 0);

    void *memory;
    OK(aclrtSetDevice(0));
    OK(((__typeof__(aclrtMalloc) *)found.dli_saddr)(&memory, 64, 0));
    OK(aclrtFree(memory));
}
