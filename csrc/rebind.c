/* Modules that were bound before the exports were patched still hold the real addresses. */
#include <sys/uio.h>
#include <unistd.h>

#include "interpose.h"
#include "ledger.h"

enum { MOST_DATA_BYTES = 64 << 20, CHUNK_BYTES = 4096 };

typedef struct {
    bool also_data;
    uintptr_t lowest, highest; /* Of the real addresses, to pass over most words at once. */
} rebinding;

uintptr_t ag_hook_for(uintptr_t address) {
    for (int bank = 0; address && bank < AG_BANKS; bank++)
        for (int function = 0; function < FN_COUNT; function++)
            if ((uintptr_t)load_relaxed(&ag_real[bank][function]) == address &&
                ag_rows[function].action != AG_UNWATCHED)
                return (uintptr_t)ag_hooks[bank][function];
    return ag_dladdr_hook_for(address);
}

/* By name as well as by address, as a linker may have folded two functions into one. */
static uintptr_t hook_named(const char *name, uintptr_t address) {
    for (int bank = 0; address && bank < AG_BANKS; bank++)
        for (int function = 0; function < FN_COUNT; function++)
            if ((uintptr_t)ag_real[bank][function] == address &&
                ag_rows[function].action != AG_UNWATCHED && !strcmp(ag_rows[function].name, name))
                return (uintptr_t)ag_hooks[bank][function];
    return ag_dladdr_hook_for(address);
}

/* Returns whether the module imports any ACL function. */
static bool rebind_imports(const ag_module *module) {
    bool imports_acl = false;
    for (size_t table = 0; table < LENGTH(module->relocations); table++) {
        for (size_t at = 0; at < module->relocations[table].count; at++) {
            const ElfW(Rela) *entry = &module->relocations[table].entries[at];
            const ElfW(Sym) *symbol = &module->symbols[ELF64_R_SYM(entry->r_info)];
            const char *name = module->strings + symbol->st_name;
            bool is_acl = strncmp(name, "acl", 3) == 0 || strncmp(name, "hi_mpi_", 7) == 0;
            if ((!is_acl && strncmp(name, "dladdr", 6) != 0) || entry->r_offset % sizeof(uintptr_t))
                continue;
            imports_acl |= is_acl && symbol->st_shndx == SHN_UNDEF;
            uintptr_t *word = (uintptr_t *)(module->info->dlpi_addr + entry->r_offset);
            uintptr_t real = load_relaxed(word), hook = hook_named(name, real);
            if (hook && !ag_module_replace(module, word, real, hook))
                ag_lasting_gap(AG_GAP_LOST_HOOKS, module->info->dlpi_name);
        }
    }
    return imports_acl;
}

/* Through the kernel, so that a guard page among the variables is an error and not a fault. */
static void rebind_chunk(const rebinding *job, uintptr_t start, size_t size) {
    uintptr_t words[CHUNK_BYTES / sizeof(uintptr_t)];
    struct iovec ours = {words, size}, theirs = {(void *)start, size};
    ssize_t got = process_vm_readv(getpid(), &ours, 1, &theirs, 1, 0);
    for (ssize_t at = 0; at < got / (ssize_t)sizeof *words; at++) {
        uintptr_t hook;
        if (words[at] < job->lowest || words[at] > job->highest || !(hook = ag_hook_for(words[at])))
            continue;
        ours = (struct iovec){&hook, sizeof hook};
        theirs = (struct iovec){(uintptr_t *)start + at, sizeof hook};
        process_vm_writev(getpid(), &ours, 1, &theirs, 1, 0);
    }
}

static void rebind_data(const rebinding *job, const struct dl_phdr_info *info) {
    for (const ElfW(Phdr) *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum;
         segment++) {
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W))
            continue;
        uintptr_t at = (info->dlpi_addr + segment->p_vaddr) & -sizeof(uintptr_t);
        uintptr_t end =
            at + (segment->p_memsz < MOST_DATA_BYTES ? segment->p_memsz : MOST_DATA_BYTES);
        for (uintptr_t next; at < end; at = next) {
            next = (at / CHUNK_BYTES + 1) * CHUNK_BYTES;
            rebind_chunk(job, at, (next < end ? next : end) - at);
        }
    }
}

static int rebind_module(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    const rebinding *job = data;
    ag_module module;
    if (ag_module_open(&module, info) && rebind_imports(&module) && job->also_data)
        rebind_data(job, info);
    return 0;
}

void ag_rebind(bool also_data) {
    rebinding job = {also_data, UINTPTR_MAX, 0};
    for (int bank = 0; bank < AG_BANKS; bank++) {
        for (int function = 0; function < FN_COUNT; function++) {
            uintptr_t real = (uintptr_t)ag_real[bank][function];
            job.lowest = real && real < job.lowest ? real : job.lowest;
            job.highest = real > job.highest ? real : job.highest;
        }
    }
    ag_each_module(rebind_module, &job);
}
