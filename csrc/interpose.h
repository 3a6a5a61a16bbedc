/* Finding the runtime among the loaded modules, and putting the hooks in its place. */
#pragma once

#include <limits.h>
#include <link.h>

#include "calls.h"

/* ---- modules.c: a loaded ELF file, as it lies in memory ---- */

typedef struct {
    const struct dl_phdr_info *info;
    ElfW(Sym) * symbols;
    const char *strings;
    const uint32_t *gnu_hash, *sysv_hash;
    struct {
        const ElfW(Rela) * entries;
        size_t count;
    } relocations[2];
} ag_module;

/* Rises when a module is found to have been unloaded, after which addresses mean something else. */
extern uint64_t ag_unload_count;
/* dl_iterate_phdr, made safe against a fork on another thread. */
int ag_each_module(int (*visit)(struct dl_phdr_info *, size_t, void *), void *data);
bool ag_module_holds(const struct dl_phdr_info *info, const void *address);
/* Read a module's dynamic section. False if it has no symbols. */
bool ag_module_open(ag_module *module, const struct dl_phdr_info *info);
/* The function that the module exports as `name`, or NULL. */
ElfW(Sym) * ag_module_find(const ag_module *module, const char *name);
bool ag_module_imports(const ag_module *module, const char *name);
size_t ag_module_symbol_count(const ag_module *module);
/* Replace `old` with `new` in a word of the module, whatever its page's protection. False if the
 * kernel refuses. Needs the loader's lock, or a module that is being relocated would be sealed. */
bool ag_module_replace(const ag_module *module, uintptr_t *word, uintptr_t old, uintptr_t new);
/* The path (empty for the program itself) and load address of the module that holds `address`. */
bool ag_module_at(const void *address, char path[PATH_MAX], uintptr_t *base);
/* Whether dlmopen has loaded a runtime where no hook reaches, and if so its path. */
bool ag_find_foreign_runtime(char path[PATH_MAX]);
enum { AG_BUILD_SIZE = 65 };
/* Write the first 32 bytes of that module's build id in hex. False if it has none. */
bool ag_module_build_id(const void *address, char hex[AG_BUILD_SIZE]);

/* ---- interpose.c ---- */

/* Record a gap if a module loaded since the last look exports a tracked function that is not
 * hooked. Only reads, so it needs no loader's lock. */
void ag_check_hooks(void);

/* ---- executables.c ---- */

/* Whether `acl-guard run`, or the user, has preloaded the core through `environment`. */
bool ag_is_preloaded(char *const *environment);

/* ---- dladdr.c ---- */

typedef struct {
    const void *real;
    const ElfW(Sym) * symbol;
    const char *name;
} ag_export;

/* The symbol that each hook was put in. */
extern const ElfW(Sym) * ag_patched_symbols[AG_BANKS][FN_COUNT];
/* The function that a hook stands for. All NULL for any other address. */
ag_export ag_export_behind(const void *hook);

/* Patch the C library's exports of dladdr and dladdr1, once. Needs the loader's lock. */
void ag_hook_dladdr(void);
/* The hook that stands for one of those two, or 0. */
uintptr_t ag_dladdr_hook_for(uintptr_t address);

/* ---- rebind.c ---- */

/* Give the hooks to modules that were bound to the real functions. With `also_data`, search their
 * variables too, for addresses that they looked up and kept. Needs the loader's lock. */
void ag_rebind(bool also_data);

/* ---- stacks.c ---- */

/* Read the settings for stacks. May load a library. */
void ag_stacks_prepare(void);
