/* The runtime's handles that do no work here: data buffers, kernel binaries and labels. */
#include "sim.h"

#include <unistd.h>

typedef struct {
    Object object;
    void *data;
    size_t size;
} DataBuffer;

static aclError create_buffer(DataBuffer **buffer, void *data, size_t size) {
    *buffer = object_new(DATA_BUFFER, sizeof **buffer, NO_DEVICE);
    (*buffer)->data = data;
    (*buffer)->size = size;
    return OK;
}

static aclError update_buffer(void *handle, void *data, size_t size) {
    DataBuffer *buffer;
    TRY(object_get(DATA_BUFFER, handle, &buffer));
    buffer->data = data;
    buffer->size = size;
    return OK;
}

static aclError read_buffer(const void *handle, DataBuffer *copy) {
    DataBuffer *buffer;
    TRY(object_get(DATA_BUFFER, handle, &buffer));
    *copy = *buffer;
    return OK;
}

static aclError create_label(aclrtLabel *handle) {
    int device;
    REQUIRE(handle != NULL);
    TRY(current_device(&device));
    *handle = object_new(LABEL, sizeof(Object), device);
    return OK;
}

/* A binary is copied to a device only when a kernel needs it, so it outlives any reset. */
static aclError create_binary(aclrtBinHandle *handle) {
    REQUIRE(handle != NULL);
    *handle = object_new(BINARY, sizeof(Object), NO_DEVICE);
    return OK;
}

static aclError load_binary_file(const char *path, aclrtBinHandle *handle) {
    REQUIRE(path != NULL);
    if (access(path, R_OK))
        return fail(RT_PARAM_INVALID, "the kernel binary %s cannot be read", path);
    return create_binary(handle);
}

static aclError load_binary_data(const void *data, size_t length, aclrtBinHandle *handle) {
    REQUIRE(data != NULL && length > 0);
    return create_binary(handle);
}

API void *aclCreateDataBuffer(void *data, size_t size) {
    DataBuffer *buffer = NULL;
    CALL(create_buffer(&buffer, data, size));
    return buffer;
}

API aclError aclDestroyDataBuffer(const void *dataBuffer) {
    return CALL(object_destroy(DATA_BUFFER, dataBuffer));
}

API aclError aclUpdateDataBuffer(void *dataBuffer, void *data, size_t size) {
    return CALL(update_buffer(dataBuffer, data, size));
}

API void *aclGetDataBufferAddr(const void *dataBuffer) {
    DataBuffer buffer = {0};
    CALL(read_buffer(dataBuffer, &buffer));
    return buffer.data;
}

API uint32_t aclGetDataBufferSize(const void *dataBuffer) {
    DataBuffer buffer = {0};
    CALL(read_buffer(dataBuffer, &buffer));
    return (uint32_t)buffer.size;
}

API size_t aclGetDataBufferSizeV2(const void *dataBuffer) {
    DataBuffer buffer = {0};
    CALL(read_buffer(dataBuffer, &buffer));
    return buffer.size;
}

API aclError aclrtBinaryLoadFromFile(const char *binPath, void *options,
                                     aclrtBinHandle *binHandle) {
    return CALL(load_binary_file(binPath, binHandle));
}

API aclError aclrtBinaryLoadFromData(const void *data, size_t length, const void *options,
                                     aclrtBinHandle *binHandle) {
    return CALL(load_binary_data(data, length, binHandle));
}

API aclError aclrtBinaryUnLoad(aclrtBinHandle binHandle) {
    return CALL(object_destroy(BINARY, binHandle));
}

API aclError aclrtCreateLabel(aclrtLabel *label) {
    return CALL(create_label(label));
}

API aclError aclrtDestroyLabel(aclrtLabel label) {
    return CALL(object_destroy(LABEL, label));
}
