/* libacl_mdl.so: models, their descriptions and datasets. A model is any file, and never runs. */
#include "model.h"

#include <stdlib.h>
#include <sys/stat.h>

typedef struct {
    Object object;
    void *weights; /* NULL if the program gave it memory. */
} Model;

typedef struct {
    Object object;
    void **buffers;
    size_t count;
} Dataset;

static aclError load(size_t size, uint32_t *id, const void *own_weights) {
    static uint32_t last_id;
    int device;
    void *weights = NULL;
    REQUIRE(id != NULL);
    TRY(current_device(&device));
    if (!own_weights)
        TRY(allocate_weights(&weights, size ? size : 1));
    Object *block = object_find(DEVICE_MEMORY, (uintptr_t)weights);
    if (block)
        object_set_internal(block, true);
    Model *model = must(malloc(sizeof *model));
    *model = (Model){.weights = weights};
    object_open(&model->object, MODEL, *id = ++last_id, device);
    return OK;
}

static aclError load_file(const char *path, uint32_t *id, const void *own_weights) {
    struct stat status;
    REQUIRE(path != NULL);
    if (stat(path, &status) || S_ISDIR(status.st_mode))
        return fail(INVALID_FILE, "the model file %s does not exist", path);
    return load((size_t)status.st_size, id, own_weights);
}

static aclError load_memory(const void *model, size_t size, uint32_t *id, const void *own_weights) {
    REQUIRE(model != NULL && size > 0);
    return load(size, id, own_weights);
}

static aclError unload(uint32_t id) {
    Model *model = object_find(MODEL, id);
    if (!model)
        return fail(INVALID_MODEL_ID, "no model with ID %u is loaded", id);
    void *weights = model->weights;
    object_close(model);
    Object *block = object_find(DEVICE_MEMORY, (uintptr_t)weights);
    if (!block)
        return OK;
    object_set_internal(block, false);
    return free_weights(weights);
}

static void on_dataset_free(Object *object) {
    free(((Dataset *)object)->buffers);
}

static aclError create_dataset(Dataset **dataset) {
    *dataset = object_new(DATASET, sizeof **dataset, NO_DEVICE);
    (*dataset)->object.on_free = on_dataset_free;
    return OK;
}

static aclError add_buffer(void *handle, void *buffer_handle) {
    Dataset *dataset;
    Object *buffer;
    TRY(object_get(DATASET, handle, &dataset));
    TRY(object_get(DATA_BUFFER, buffer_handle, &buffer));
    dataset->buffers = must(realloc(dataset->buffers, (dataset->count + 1) * sizeof(void *)));
    dataset->buffers[dataset->count++] = buffer_handle;
    return OK;
}

static aclError count_buffers(const void *handle, size_t *count) {
    Dataset *dataset;
    TRY(object_get(DATASET, handle, &dataset));
    *count = dataset->count;
    return OK;
}

static aclError get_buffer(const void *handle, size_t index, void **buffer) {
    Dataset *dataset;
    TRY(object_get(DATASET, handle, &dataset));
    REQUIRE(index < dataset->count);
    *buffer = dataset->buffers[index];
    return OK;
}

API aclError aclmdlLoadFromFile(const char *modelPath, uint32_t *modelId) {
    return CALL(load_file(modelPath, modelId, NULL));
}

API aclError aclmdlLoadFromFileWithMem(const char *modelPath, uint32_t *modelId, void *workPtr,
                                       size_t workSize, void *weightPtr, size_t weightSize) {
    return CALL(load_file(modelPath, modelId, weightPtr));
}

API aclError aclmdlLoadFromFileWithQ(const char *modelPath, uint32_t *modelId,
                                     const uint32_t *inputQ, size_t inputQNum,
                                     const uint32_t *outputQ, size_t outputQNum) {
    return CALL(load_file(modelPath, modelId, NULL));
}

API aclError aclmdlLoadFromMem(const void *model, size_t modelSize, uint32_t *modelId) {
    return CALL(load_memory(model, modelSize, modelId, NULL));
}

API aclError aclmdlLoadFromMemWithMem(const void *model, size_t modelSize, uint32_t *modelId,
                                      void *workPtr, size_t workSize, void *weightPtr,
                                      size_t weightSize) {
    return CALL(load_memory(model, modelSize, modelId, weightPtr));
}

API aclError aclmdlLoadFromMemWithQ(const void *model, size_t modelSize, uint32_t *modelId,
                                    const uint32_t *inputQ, size_t inputQNum,
                                    const uint32_t *outputQ, size_t outputQNum) {
    return CALL(load_memory(model, modelSize, modelId, NULL));
}

/* The options are not kept, so any configuration loads a model of one byte. */
API aclError aclmdlLoadWithConfig(const void *handle, uint32_t *modelId) {
    return CALL(load_memory(handle, 1, modelId, NULL));
}

API aclError aclmdlUnload(uint32_t modelId) {
    return CALL(unload(modelId));
}

API void *aclmdlCreateConfigHandle(void) {
    return CREATE(MODEL_CONFIG);
}

ACCEPTED(aclmdlSetConfigOpt)

API aclError aclmdlDestroyConfigHandle(void *handle) {
    return CALL(object_destroy(MODEL_CONFIG, handle));
}

API void *aclmdlCreateDesc(void) {
    return CREATE(MODEL_DESC);
}

API aclError aclmdlDestroyDesc(void *modelDesc) {
    return CALL(object_destroy(MODEL_DESC, modelDesc));
}

API void *aclmdlCreateDataset(void) {
    Dataset *dataset = NULL;
    CALL(create_dataset(&dataset));
    return dataset;
}

API aclError aclmdlDestroyDataset(const void *dataset) {
    return CALL(object_destroy(DATASET, dataset));
}

API aclError aclmdlAddDatasetBuffer(void *dataset, void *dataBuffer) {
    return CALL(add_buffer(dataset, dataBuffer));
}

API size_t aclmdlGetDatasetNumBuffers(const void *dataset) {
    size_t count = 0;
    CALL(count_buffers(dataset, &count));
    return count;
}

API void *aclmdlGetDatasetBuffer(const void *dataset, size_t index) {
    void *buffer = NULL;
    CALL(get_buffer(dataset, index, &buffer));
    return buffer;
}
