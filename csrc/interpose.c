/* Patches the export table of each library that defines a tracked function, so that the loader
 * hands our hook to every later bind and dlsym.
 *
 * That is safe only under the loader's lock, so it happens in library initialisers: in
 * __gmon_start__, which the standard start files call for each library once it is relocated and
 * before its constructors, and in ag_attach. */
#include "interpose.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "folder.h"
#include "watch.h"

typedef struct {
    unsigned long long adds, subs;
} loader_counts;

typedef struct {
    size_t index, skip;
    bool found_new, patched, has_silent_runtime;
} scan;

/* The loader's lock covers these. */
static bool is_attached, guards_only;
static loader_counts scanned;
static size_t modules_scanned;
static char spare_names[FN_COUNT - FN_spare1][64];

static int read_counts(struct dl_phdr_info *info, size_t size, void *counts) {
    (void)size;
    *(loader_counts *)counts = (loader_counts){info->dlpi_adds, info->dlpi_subs};
    return 1;
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static bool starts_with_any(const char *text, const char *const *starts) {
    while (*starts && !starts_with(text, *starts))
        starts++;
    return *starts != NULL;
}

static uintptr_t address_of(const ag_module *module, const ElfW(Sym) * symbol) {
    return module->info->dlpi_addr + symbol->st_value;
}

/* The bank whose hook, or whose real function, is at `address`; else AG_BANKS. */
static int bank_at(ag_function function, uintptr_t address) {
    int bank = 0;
    while (bank < AG_BANKS && address != (uintptr_t)ag_hooks[bank][function] &&
           address != (uintptr_t)load_relaxed(&ag_real[bank][function]))
        bank++;
    return bank;
}

/* Two parts of one CANN may export the same function. Anything else is a second runtime or another
 * tool's shim, whose handles and contexts we would confuse with the first's. */
static bool is_same_runtime(const char *path, ag_address other_function) {
    static const char *const parts[] = {"libascendcl", "libacl_", "libnnopbase", "libopapi", NULL};
    char other[PATH_MAX];
    uintptr_t base;
    return ag_module_at((const void *)other_function, other, &base) &&
           strcmp(basename(path), basename(other)) != 0 && starts_with_any(basename(path), parts) &&
           starts_with_any(basename(other), parts);
}

static void hook_export(scan *job, const ag_module *module, ag_function function,
                        ElfW(Sym) * symbol) {
    const char *path = module->info->dlpi_name;
    bool is_watched = ag_rows[function].action != AG_UNWATCHED && !guards_only;
    uintptr_t real = address_of(module, symbol);
    int bank = bank_at(function, real);
    if (bank == AG_BANKS) {
        bank = ag_real[0][function] != NULL;
        ag_address other = ag_real[!bank][function];
        if (is_watched && other && (ag_real[bank][function] || !is_same_runtime(path, other)))
            ag_lasting_gap(AG_GAP_LOST_HOOKS, path);
        if (ag_real[bank][function])
            return;
        store_release(&ag_real[bank][function], (ag_address)real);
        if (!ag_entry[function])
            store_release(&ag_entry[function], (ag_address)real);
        job->found_new = true;
    }
    uintptr_t hook = (uintptr_t)ag_hooks[bank][function], base = module->info->dlpi_addr;
    if (!is_watched || real == hook)
        return;
    job->patched = true;
    store_release(&ag_patched_symbols[bank][function], symbol);
    if (!ag_module_replace(module, &symbol->st_value, real - base, hook - base))
        ag_lasting_gap(AG_GAP_LOST_HOOKS, path);
}

static bool looks_like_acquire(const char *name) {
    static const char *const families[] = {"aclrtMalloc", "aclrtCreateStream", "aclrtCreateEvent",
                                           "aclrtCreateContext", NULL};
    return starts_with_any(name, families) && !strstr(name, "Impl");
}

/* Give spare rows to acquire functions that the table lacks, so that a call to one is noticed. */
static void list_new_functions(const ag_module *module) {
    for (size_t index = ag_module_symbol_count(module); index--;) {
        const char *name = module->strings + module->symbols[index].st_name;
        if (!looks_like_acquire(name) || strlen(name) >= sizeof spare_names[0])
            continue;
        int function = FN_NONE + 1;
        while (function < FN_COUNT && strcmp(ag_rows[function].name, name) != 0 &&
               (function < FN_spare1 || spare_names[function - FN_spare1][0]))
            function++;
        if (function >= FN_spare1 && function < FN_COUNT && !spare_names[function - FN_spare1][0])
            ag_rows[function].name = strcpy(spare_names[function - FN_spare1], name);
    }
}

static void observe_simulator(const ag_module *module) {
    const ElfW(Sym) *symbol = ag_is_guest ? NULL : ag_module_find(module, "aclsimSetObserver");
    if (!symbol)
        return;
    ((void (*)(void *, void *))address_of(module, symbol))(ag_simulator_mark, ag_simulator_report);
    if ((symbol = ag_module_find(module, "aclsimObserveRefusals")))
        ((void (*)(void *))address_of(module, symbol))(ag_simulator_refusal);
}

static int hook_module(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    scan *job = data;
    ag_module module;
    if (job->index++ < job->skip || !ag_module_open(&module, info))
        return 0;
    if (ag_module_find(&module, "aclrtMalloc")) {
        list_new_functions(&module);
        job->has_silent_runtime |= !ag_module_imports(&module, "__gmon_start__");
    }
    for (int function = FN_NONE + 1; function < FN_COUNT; function++) {
        ElfW(Sym) *symbol = ag_module_find(&module, ag_rows[function].name);
        if (symbol)
            hook_export(job, &module, function, symbol);
    }
    observe_simulator(&module);
    return 0;
}

typedef bool bank_marks[AG_BANKS][FN_COUNT];

static int mark_loaded(struct dl_phdr_info *info, size_t size, void *marks) {
    (void)size;
    ag_module module;
    if (!ag_module_open(&module, info))
        return 0;
    for (int function = FN_NONE + 1; function < FN_COUNT; function++) {
        const ElfW(Sym) *symbol = ag_module_find(&module, ag_rows[function].name);
        int bank = symbol ? bank_at(function, address_of(&module, symbol)) : AG_BANKS;
        if (bank < AG_BANKS)
            (*(bank_marks *)marks)[bank][function] = true;
    }
    return 0;
}

static void forget_unloaded(void) {
    bank_marks loaded = {0};
    ag_each_module(mark_loaded, &loaded);
    for (int function = 0; function < FN_COUNT; function++) {
        for (int bank = 0; bank < AG_BANKS; bank++) {
            if (loaded[bank][function] || !ag_real[bank][function])
                continue;
            if (ag_entry[function] == ag_real[bank][function])
                store_release(&ag_entry[function],
                              loaded[!bank][function] ? ag_real[!bank][function] : NULL);
            store_release(&ag_real[bank][function], NULL);
        }
    }
    store_relaxed(&ag_unload_count, ag_unload_count + 1);
    modules_scanned = 0;
}

/* New modules are last in the loader's list, so the ones already seen are passed over. With
 * `by_chance`, a runtime that does not announce itself may have been in use for some time. */
static void hook_new_modules(bool is_late, bool by_chance) {
    loader_counts counts;
    ag_each_module(read_counts, &counts);
    if (counts.adds == scanned.adds)
        return;
    if (counts.subs != scanned.subs)
        forget_unloaded();
    scanned = counts;

    scan job = {.skip = modules_scanned};
    ag_each_module(hook_module, &job);
    modules_scanned = job.index;
    is_late |= by_chance && job.has_silent_runtime;
    if (job.patched) {
        ag_hook_dladdr();
        ag_rebind(is_late);
    }
    if (job.patched && is_late)
        ag_lasting_gap(AG_GAP_LATE_ATTACH, "");
    if (job.found_new) {
        ag_python_find();
        ag_stacks_prepare();
    }
}

static void attach(bool is_late) {
    const char *setting = getenv("ACL_GUARD_INTERPOSE");
    guards_only = ag_is_guest || (setting && strcmp(setting, "0") == 0);
    if (guards_only)
        ag_lasting_gap(AG_GAP_GUARDS_ONLY, "");

    /* The stand-in for pyACL lies beside the core. */
    char path[PATH_MAX];
    uintptr_t base;
    if (ag_module_at(&is_attached, path, &base) && strchr(path, '/')) {
        *strrchr(path, '/') = '\0';
        ag_hide_frames(path);
    }
    store_release(&is_attached, true);
    hook_new_modules(is_late, false);
}

void ag_attach(void) {
    if (is_attached)
        hook_new_modules(false, false);
    else
        attach(true);
    ag_python_find();
}

EXPORT void __gmon_start__(void) {
    if (is_attached)
        hook_new_modules(false, true);
    else if (ag_is_preloaded(environ))
        attach(false);
}

/* A program built with -pg has a __gmon_start__ of its own, so we hear of no library. All that is
 * left is to load the runtime before the program can. */
__attribute__((constructor)) static void attach_to_profiled_program(void) {
    if (is_attached || ag_is_guest || !ag_is_preloaded(environ))
        return;
    if (!dlopen("libascendcl.so", RTLD_LAZY))
        dlerror();
    attach(false);
}

static int find_unhooked(struct dl_phdr_info *info, size_t size, void *path) {
    (void)size;
    ag_module module;
    if (!ag_module_open(&module, info))
        return 0;
    for (int function = FN_NONE + 1; function < FN_spare1; function++) {
        const ElfW(Sym) *symbol = ag_module_find(&module, ag_rows[function].name);
        uintptr_t address = symbol ? address_of(&module, symbol) : 0;
        if (address && ag_rows[function].action != AG_UNWATCHED &&
            address != (uintptr_t)ag_hooks[0][function] &&
            address != (uintptr_t)ag_hooks[1][function])
            return snprintf(path, PATH_MAX, "%s", info->dlpi_name) >= 0;
    }
    return 0;
}

void ag_check_hooks(void) {
    static unsigned long long adds_checked;
    if (!load_acquire(&is_attached) || guards_only)
        return;
    loader_counts counts;
    ag_each_module(read_counts, &counts);
    if (counts.adds == load_relaxed(&adds_checked))
        return;
    char path[PATH_MAX];
    if (ag_each_module(find_unhooked, path)) {
        /* Another thread may be loading it just now. dlopen waits until that is over. */
        void *program = dlopen(NULL, RTLD_LAZY);
        if (ag_each_module(find_unhooked, path))
            ag_lasting_gap(AG_GAP_LOST_HOOKS, path);
        dlclose(program);
    }
    if (ag_find_foreign_runtime(path))
        ag_lasting_gap(AG_GAP_LOST_HOOKS, path);
    store_relaxed(&adds_checked, counts.adds);
}

void ag_use_runtime(const char *path) {
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    for (int function = FN_NONE + 1; library && function < FN_spare1; function++) {
        ag_address found = (ag_address)dlsym(library, ag_rows[function].name);
        int bank = found ? bank_at(function, (uintptr_t)found) : AG_BANKS;
        if (found)
            store_release(&ag_entry[function], bank < AG_BANKS ? ag_real[bank][function] : found);
    }
    if (library)
        dlclose(library);
    dlerror();
}

typedef struct {
    ag_function function;
    const char *path;
} provider_search;

/* By who exports it, as the address may be a hook of another core. */
static int match_provider(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    provider_search *search = data;
    ag_function function = search->function;
    ag_module module;
    const ElfW(Sym) *symbol =
        ag_module_open(&module, info) ? ag_module_find(&module, ag_rows[function].name) : NULL;
    if (!symbol)
        return 0;
    const void *address = (const void *)address_of(&module, symbol);
    const void *entry = (const void *)load_acquire(&ag_entry[function]);
    search->path = info->dlpi_name[0] ? info->dlpi_name : program_invocation_name;
    return entry && (entry == address || entry == ag_export_behind(address).real);
}

const char *ag_provider(int function) {
    provider_search search = {.function = function};
    return ag_each_module(match_provider, &search) ? search.path : NULL;
}
