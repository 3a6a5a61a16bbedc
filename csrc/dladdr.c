/* Frameworks find CANN's folder by asking dladdr where an ACL function is. The address that they
 * hold is a hook's, so dladdr is hooked too, and answers for the function that it stands for. */
#include <dlfcn.h>

#include "base.h"
#include "interpose.h"

enum { PLAIN, EXTENDED };

const ElfW(Sym) * ag_patched_symbols[AG_BANKS][FN_COUNT];

static int dladdr_hook(const void *address, Dl_info *info);
static int dladdr1_hook(const void *address, Dl_info *info, void **extra, int flags);

static struct {
    const char *name;
    ag_address hook, real;
} functions[] = {[PLAIN] = {"dladdr", (ag_address)dladdr_hook, NULL},
                 [EXTENDED] = {"dladdr1", (ag_address)dladdr1_hook, NULL}};

ag_export ag_export_behind(const void *hook) {
    for (int bank = 0; bank < AG_BANKS; bank++)
        for (int function = FN_NONE + 1; function < FN_COUNT; function++)
            if (hook == (const void *)ag_hooks[bank][function])
                return (ag_export){(const void *)load_acquire(&ag_real[bank][function]),
                                   load_acquire(&ag_patched_symbols[bank][function]),
                                   ag_rows[function].name};
    return (ag_export){0};
}

static int dladdr1_hook(const void *address, Dl_info *info, void **extra, int flags) {
    ag_export export = ag_export_behind(address);
    __typeof__(dladdr1) *real = (__typeof__(dladdr1) *)load_acquire(&functions[EXTENDED].real);
    int is_found = real(export.real ? export.real : address, info, extra, flags);
    if (is_found && export.real) { /* The loader cannot find a symbol that we have moved. */
        info->dli_sname = export.name;
        info->dli_saddr = (void *)address;
        if (flags == RTLD_DL_SYMENT)
            *extra = (void *)export.symbol;
    }
    return is_found;
}

static int dladdr_hook(const void *address, Dl_info *info) {
    return dladdr1_hook(address, info, NULL, 0);
}

/* Each function has a symbol for each version of the C library that it has been in. */
static int hook_c_library(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    const char *file = basename(info->dlpi_name);
    ag_module module;
    if ((strncmp(file, "libc.so", 7) && strncmp(file, "libdl.so", 8)) ||
        !ag_module_open(&module, info))
        return 0;
    for (int which = EXTENDED; which >= PLAIN; which--) {
        const ElfW(Sym) *found = ag_module_find(&module, functions[which].name);
        if (!found)
            return 0;
        uintptr_t old = found->st_value, new = (uintptr_t)functions[which].hook - info->dlpi_addr;
        store_release(&functions[which].real, (ag_address)(info->dlpi_addr + old));
        for (size_t index = ag_module_symbol_count(&module); index--;)
            if (module.symbols[index].st_value == old)
                ag_module_replace(&module, &module.symbols[index].st_value, old, new);
    }
    return 1;
}

void ag_hook_dladdr(void) {
    if (!functions[EXTENDED].real)
        ag_each_module(hook_c_library, NULL);
}

uintptr_t ag_dladdr_hook_for(uintptr_t address) {
    for (size_t which = 0; address && which < LENGTH(functions); which++)
        if ((uintptr_t)load_relaxed(&functions[which].real) == address)
            return (uintptr_t)functions[which].hook;
    return 0;
}
