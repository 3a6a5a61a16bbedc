/* Initialisation and its configuration file. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

/* Give the file's text, for the caller to free. No path stands for an empty file. */
static aclError read_config(const char *path, char **text) {
    size_t capacity = 0;
    FILE *file = path && *path ? fopen(path, "re") : NULL;
    if (path && *path && !file)
        return fail(INVALID_FILE, "the configuration file %s cannot be read", path);
    *text = NULL;
    if (!file || getdelim(text, &capacity, '\0', file) < 0) {
        free(*text);
        *text = must(strdup(""));
    }
    if (file)
        fclose(file);
    return OK;
}

static aclError read_default_device(const char *config) {
    const char *value = json_member(json_member(config, "defaultDevice"), "default_device");
    if (!value || !cann_has(HAS_DEFAULT_DEVICE))
        return OK;
    size_t digits = *value == '"' ? strspn(value + 1, "0123456789") : 0;
    if (!digits || value[digits + 1] != '"' || (digits > 1 && value[1] == '0'))
        return fail(FAILURE, "default_device must be a number in quotes, such as \"0\"");
    int device = (int)strtol(value + 1, NULL, 10);
    TRY(check_device(device));
    sim.has_default_device = true;
    sim.default_device = device;
    return OK;
}

static aclError apply_config(const char *config) {
    if (sim.first_config && strcmp(config, sim.first_config))
        return fail(INVALID_PARAM, "the configuration differs from that of the first aclInit");
    if (*config && !json_is_valid(config))
        return fail(PARSE_FILE, "the configuration file is not JSON");
    TRY(read_default_device(config));
    if (!sim.first_config)
        sim.first_config = must(strdup(config));
    return OK;
}

static aclError initialize(const char *path) {
    char *config;
    TRY(check_settings());
    if (cann_has(COUNTS_INITS) ? sim.init_count > 0 : sim.first_config != NULL) {
        sim.init_count += cann_has(COUNTS_INITS);
        return fail_leaving(NO_TRACE, REPEAT_INITIALIZE, "ACL is already initialized");
    }
    TRY(read_config(path, &config));
    aclError error = apply_config(config);
    free(config);
    TRY(error);
    sim.init_count = 1;
    sim.finalized = false;
    return OK;
}

/* Releases nothing. */
static aclError finalize(void) {
    if (sim.finalized)
        return fail(REPEAT_FINALIZE, "ACL has already been finalized");
    sim.finalized = true;
    sim.has_default_device = false;
    sim.init_count = 0;
    return OK;
}

static aclError finalize_reference(uint64_t *references) {
    aclError error = OK;
    if (!sim.init_count)
        error = fail(REPEAT_FINALIZE, "ACL is not initialized");
    else if (--sim.init_count == 0)
        error = finalize();
    if (references)
        *references = sim.init_count;
    return error;
}

API aclError aclInit(const char *configPath) {
    return CALL(initialize(configPath));
}

API aclError aclFinalize(void) {
    return CALL(finalize());
}

API aclError aclFinalizeReference(uint64_t *refCount) {
    return CALL(finalize_reference(refCount));
}
