/* libnnopbase.so: the arguments of aclnn operators. */
#include "../stand_in.h"

#include <string.h>

typedef struct {
    Object object;
    uint64_t count;
    const void *members[];
} List;

static aclError create_list(Kind kind, const void *const *members, uint64_t count, List **list) {
    REQUIRE((members != NULL || count == 0) && count <= INT32_MAX);
    *list = object_new(kind, sizeof **list + count * sizeof *members, NO_DEVICE);
    (*list)->count = count;
    if (count)
        memcpy((*list)->members, members, count * sizeof *members);
    return OK;
}

/* As with `delete`, NULL is allowed. */
static aclError destroy(Kind kind, const void *handle) {
    if (!handle)
        return OK;
    Object *object = object_find(kind, (uintptr_t)handle);
    if (!object)
        return stale(kind, handle);
    object_close(object);
    return OK;
}

/* A list owns its members. */
static aclError destroy_list(Kind kind, Kind member_kind, const void *handle) {
    const List *list = object_find(kind, (uintptr_t)handle);
    for (uint64_t index = 0; list && index < list->count; index++)
        destroy(member_kind, list->members[index]);
    return destroy(kind, handle);
}

API void *aclCreateTensor(const int64_t *viewDims, uint64_t viewDimsNum, int dataType,
                          const int64_t *stride, int64_t offset, int format,
                          const int64_t *storageDims, uint64_t storageDimsNum, void *tensorData) {
    return CREATE(TENSOR);
}

API int32_t aclDestroyTensor(const void *tensor) {
    return CALL(destroy(TENSOR, tensor));
}

API void *aclCreateScalar(void *value, int dataType) {
    return CREATE(SCALAR);
}

API int32_t aclDestroyScalar(const void *scalar) {
    return CALL(destroy(SCALAR, scalar));
}

API void *aclCreateIntArray(const int64_t *value, uint64_t size) {
    return CREATE(INT_ARRAY);
}

API int32_t aclDestroyIntArray(const void *array) {
    return CALL(destroy(INT_ARRAY, array));
}

API void *aclCreateTensorList(const void *const *value, uint64_t size) {
    List *list = NULL;
    CALL(create_list(TENSOR_LIST, value, size, &list));
    return list;
}

API int32_t aclDestroyTensorList(const void *array) {
    return CALL(destroy_list(TENSOR_LIST, TENSOR, array));
}

API void *aclCreateScalarList(const void *const *value, uint64_t size) {
    List *list = NULL;
    CALL(create_list(SCALAR_LIST, value, size, &list));
    return list;
}

API int32_t aclDestroyScalarList(const void *array) {
    return CALL(destroy_list(SCALAR_LIST, SCALAR, array));
}
