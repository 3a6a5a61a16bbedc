/* Questions about the chip, the version and what is left. */
#include "sim.h"

#include <string.h>

enum { RUN_MODE_HOST = 1 };

static aclError count_available(Resource resource, uint32_t *count) {
    int device;
    REQUIRE(count != NULL);
    TRY(current_device(&device));
    *count = (uint32_t)card_available(device, resource);
    return OK;
}

static aclError get_soc_name(const char **name) {
    TRY(check_device(0));
    *name = settings.soc_name;
    return OK;
}

static aclError get_run_mode(int *mode) {
    REQUIRE(mode != NULL);
    *mode = RUN_MODE_HOST;
    return OK;
}

static aclError get_version(int32_t *major, int32_t *minor, int32_t *patch) {
    REQUIRE(major != NULL && minor != NULL && patch != NULL);
    *major = 1;
    *minor = settings.cann->api_minor;
    *patch = 0;
    return OK;
}

static aclError get_version_text(char *text) {
    REQUIRE(text != NULL);
    strcpy(text, settings.cann->release);
    return OK;
}

API aclError aclrtGetEventAvailNum(uint32_t *eventCount) {
    return CALL(count_available(EVENT_IDS, eventCount));
}

API aclError aclrtGetStreamAvailableNum(uint32_t *streamCount) {
    return CALL(count_available(STREAMS, streamCount));
}

API const char *aclrtGetSocName(void) {
    const char *name = NULL;
    CALL(get_soc_name(&name));
    return name;
}

API aclError aclrtGetRunMode(int *runMode) {
    return CALL(get_run_mode(runMode));
}

API aclError aclrtGetVersion(int32_t *majorVersion, int32_t *minorVersion, int32_t *patchVersion) {
    return CALL(get_version(majorVersion, minorVersion, patchVersion));
}

API aclError aclsysGetVersionStr(char *pkgName, char *versionStr) {
    return CALL(get_version_text(versionStr));
}

/* `version` is a structure that begins with the text. */
API aclError aclsysGetCANNVersion(int name, void *version) {
    return CALL(get_version_text(version));
}
