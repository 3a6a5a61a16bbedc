/* CANN's own libraries, which call the public functions too, and the layer below those. */
#include <ctype.h>
#include <stdlib.h>

#include "interpose.h"
#include "watch.h"

/* In a pattern, `*` is any text and `#` any digit. fnmatch takes 10 KiB of the caller's stack for
 * each `*`, which a thread may not have. */
static bool matches(const char *name, const char *pattern) {
    for (; *pattern != '*'; pattern++, name++) {
        if (*pattern == '#' ? !isdigit((unsigned char)*name) : *pattern != *name)
            return false;
        if (!*pattern)
            return true;
    }
    while (!matches(name, pattern + 1))
        if (!*name++)
            return false;
    return true;
}

static bool matches_any(const char *name, const char *const *patterns) {
    while (*patterns && !matches(name, *patterns))
        patterns++;
    return *patterns != NULL;
}

/* Cut the runtime's path down to the folder that CANN was installed in, with its last slash. */
static void cut_to_tree(char *runtime) {
    static const char *const layouts[] = {"*/*-linux/lib64/", "*/runtime/lib64/", "*/acllib/lib64/",
                                          "*/fwkacllib/lib64/", NULL};
    strrchr(runtime, '/')[1] = '\0';
    for (int up = matches_any(runtime, layouts) ? 2 : 0; up; up--) {
        *strrchr(runtime, '/') = '\0';
        strrchr(runtime, '/')[1] = '\0';
    }
}

static bool is_in_tree(const char *path) {
    char runtime[PATH_MAX];
    uintptr_t base;
    if (!ag_module_at((const void *)load_acquire(&ag_entry[FN_aclrtMalloc]), runtime, &base))
        return false;
    char *tree = realpath(runtime, NULL), *file = realpath(path, NULL);
    if (tree)
        cut_to_tree(tree);
    bool is_inside = tree && file && strncmp(file, tree, strlen(tree)) == 0;
    free(tree);
    free(file);
    return is_inside;
}

enum ag_origin ag_origin_of_library(const char *path) {
    /* clang-format off */
    static const char *const model_api[] = {
        "libacl_mdl_impl.so*", "libacl_mdl_impl_om2.so*", NULL};
    static const char *const anywhere[] = {
        "libascendcl.so*", "libascendcl_impl.so*", "libacl_rt.so*", "libacl_rt_impl.so*",
        "libacl_mdl.so*", "libacl_op_compiler.so*", "libacl_op_executor.so*",
        "libacl_op_executor_impl.so*", "libacl_cblas.so*", "libacl_tdt_channel.so*",
        "libacl_tdt_queue.so*", "libacl_dvpp.so*", "libopapi.so*", "libnnopbase.so*", "libhccl.so*",
        "libge_common.so*", "libge_common_base.so*", "libgert.so*", "libdavinci_executor.so*",
        "libhybrid_executor.so*", "libom2_executor.so*", "libmsprofiler.so*", NULL};
    /* A user might choose one of these names too. */
    static const char *const in_tree[] = {
        "libascendcl_*.so*", "libruntime.so*", "libruntime_common.so*", "libruntime_v#*.so*",
        "libacl_op_*.so*", "libacl_dvpp_*.so*", "libopapi_*.so*", "libhccl_*.so*", "libhcomm.so*",
        "libhcom_*.so*", "libge_*.so*", "liblowering.so*", "librts_engine.so*", "libllm_engine.so*",
        "libdflow_runner.so*", "libmodel_deployer.so*", "libnpu_sched_model_loader.so*",
        "libadump.so*", "libascend_dump.so*", "libprofapi.so*", NULL};
    /* clang-format on */
    const char *name = basename(path);
    if (matches_any(name, model_api))
        return AG_FROM_MODEL_API;
    bool is_canns = matches_any(name, anywhere) || (matches_any(name, in_tree) && is_in_tree(path));
    return is_canns ? AG_FROM_CANN : AG_FROM_PROGRAM;
}

/* The runtime calls the program back, but a part of it that cannot name a public function makes no
 * call to one. If a call returns there, it was the tail call of a callback. */
static bool only_calls_back(const ag_module *module, bool is_canns) {
    if (is_canns && matches(basename(module->info->dlpi_name), "libruntime*"))
        return true;
    if (!ag_module_find(module, "aclrtMalloc") || ag_module_imports(module, "dlsym") ||
        ag_module_imports(module, "mmDlsym"))
        return false;
    for (int function = FN_NONE + 1; function < FN_spare1; function++)
        if (ag_rows[function].action != AG_UNWATCHED &&
            ag_module_imports(module, ag_rows[function].name))
            return false;
    return true;
}

static bool exports_acl(const ag_module *module) {
    for (int function = FN_NONE + 1; function < FN_spare1; function++)
        if (ag_module_find(module, ag_rows[function].name))
            return true;
    return false;
}

typedef struct {
    uintptr_t base;
    ag_caller caller;
} caller_search;

static int describe_caller(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    caller_search *search = data;
    ag_module module;
    if (info->dlpi_addr != search->base || !ag_module_open(&module, info))
        return 0;
    if (only_calls_back(&module, search->caller.origin != AG_FROM_PROGRAM))
        search->caller = (ag_caller){AG_FROM_PROGRAM, false};
    else /* The runtime's own tail calls return to the core. */
        search->caller.is_inner |= exports_acl(&module) || ag_module_holds(info, describe_caller);
    return 1;
}

ag_caller ag_caller_in(const char *path, uintptr_t base) {
    /* pyACL's acl.so lies in the tree too, but it makes the program's calls. */
    bool is_library = matches(basename(path), "lib*.so*");
    enum ag_origin origin = ag_origin_of_library(path);
    caller_search search = {
        base, {origin, origin != AG_FROM_PROGRAM || (is_library && is_in_tree(path))}};
    ag_each_module(describe_caller, &search);
    return search.caller;
}

static int imports_lower_layer(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    static const char *const acquirers[] = {"rt*Malloc*", "rt*StreamCreate*", "rt*EventCreate*",
                                            "rt*CtxCreate*", NULL};
    ag_module module;
    if (ag_origin_of_library(info->dlpi_name) != AG_FROM_PROGRAM || !ag_module_open(&module, info))
        return 0;
    for (size_t index = ag_module_symbol_count(&module); index--;) {
        const ElfW(Sym) *symbol = &module.symbols[index];
        if (symbol->st_shndx == SHN_UNDEF &&
            matches_any(module.strings + symbol->st_name, acquirers))
            return 1;
    }
    return 0;
}

static int count_loads(struct dl_phdr_info *info, size_t size, void *count) {
    (void)size;
    *(unsigned long long *)count = info->dlpi_adds;
    return 1;
}

bool ag_may_use_lower_layer(ag_ledger *ledger) {
    static unsigned long long loads_searched;
    static bool is_imported;
    if (ledger->has_cann_run || is_imported)
        return true;
    unsigned long long loads = 0;
    ag_each_module(count_loads, &loads);
    if (loads != loads_searched)
        is_imported = ag_each_module(imports_lower_layer, NULL);
    loads_searched = loads;
    return is_imported;
}
