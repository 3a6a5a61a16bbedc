/* CANN's own libraries, which call the public functions too, and the layer below those. */
#include <fnmatch.h>

#include "interpose.h"
#include "watch.h"

static bool matches_any(const char *name, const char *const *patterns) {
    while (*patterns && fnmatch(*patterns, name, 0) != 0)
        patterns++;
    return *patterns != NULL;
}

enum ag_origin ag_origin_of_library(const char *path) {
    /* clang-format off */
    static const char *const libraries[] = {
        "libascendcl*.so*", "libacl_rt*.so*", "libruntime.so*", "libruntime_*.so*",
        "libacl_mdl.so*", "libacl_op_*.so*", "libacl_cblas.so*", "libacl_tdt_*.so*",
        "libacl_dvpp*.so*", "libopapi*.so*", "libnnopbase.so*",
        "libhccl*.so*", "libhcomm.so*", "libhcom_*.so*",
        "libge_*.so*", "libgert.so*", "libdavinci_executor.so*", "libhybrid_executor.so*",
        "libom2_executor.so*", "liblowering.so*", "librts_engine.so*", "libllm_engine.so*",
        "libdflow_runner.so*", "libmodel_deployer.so*", "libnpu_sched_model_loader.so*",
        "libadump.so*", "libascend_dump.so*", "libmsprofiler.so*", "libprofapi.so*", NULL};
    /* clang-format on */
    if (fnmatch("libacl_mdl_impl*.so*", basename(path), 0) == 0)
        return AG_FROM_MODEL_API;
    return matches_any(basename(path), libraries) ? AG_FROM_CANN : AG_FROM_PROGRAM;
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
