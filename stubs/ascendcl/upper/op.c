/* libacl_op_executor.so: tensor descriptions, and single operators, which are refused. */
#include "../stand_in.h"

#include <string.h>

typedef struct {
    Object object;
    int type, format;
    size_t rank;
    int64_t dims[];
} TensorDesc;

static aclError create(int type, int rank, const int64_t *dims, int format, TensorDesc **made) {
    REQUIRE(rank == 0 || (rank > 0 && dims != NULL));
    size_t size = (size_t)rank * sizeof *dims;
    TensorDesc *desc = *made = object_new(TENSOR_DESC, sizeof *desc + size, NO_DEVICE);
    desc->type = type;
    desc->format = format;
    desc->rank = (size_t)rank;
    if (rank)
        memcpy(desc->dims, dims, size);
    return OK;
}

static aclError read_head(const void *handle, TensorDesc *head) {
    TensorDesc *desc;
    TRY(object_get(TENSOR_DESC, handle, &desc));
    *head = *desc;
    return OK;
}

static aclError read_dim(const void *handle, size_t index, int64_t *size) {
    TensorDesc *desc;
    TRY(object_get(TENSOR_DESC, handle, &desc));
    REQUIRE(size != NULL && index < desc->rank);
    *size = desc->dims[index];
    return OK;
}

API void *aclCreateTensorDesc(int dataType, int numDims, const int64_t *dims, int format) {
    TensorDesc *desc = NULL;
    CALL(create(dataType, numDims, dims, format, &desc));
    return desc;
}

API void aclDestroyTensorDesc(const void *desc) {
    CALL(desc ? object_destroy(TENSOR_DESC, desc) : OK);
}

API int aclGetTensorDescType(const void *desc) {
    TensorDesc head = {.type = -1};
    CALL(read_head(desc, &head));
    return head.type;
}

API int aclGetTensorDescFormat(const void *desc) {
    TensorDesc head = {.format = -1};
    CALL(read_head(desc, &head));
    return head.format;
}

API size_t aclGetTensorDescNumDims(const void *desc) {
    TensorDesc head = {.rank = 0};
    CALL(read_head(desc, &head));
    return head.rank;
}

API aclError aclGetTensorDescDimV2(const void *desc, size_t index, int64_t *dimSize) {
    return CALL(read_dim(desc, index, dimSize));
}

ACCEPTED(aclSetTensorDescName)
ACCEPTED(aclSetTensorFormat)
ACCEPTED(aclSetTensorPlaceMent)
ACCEPTED(aclSetTensorShape)

API void *aclopCreateAttr(void) {
    return CREATE(OP_ATTR);
}

API void aclopDestroyAttr(const void *attr) {
    CALL(attr ? object_destroy(OP_ATTR, attr) : OK);
}

ACCEPTED(aclopSetAttrBool)
ACCEPTED(aclopSetAttrDataType)
ACCEPTED(aclopSetAttrFloat)
ACCEPTED(aclopSetAttrInt)
ACCEPTED(aclopSetAttrListBool)
ACCEPTED(aclopSetAttrListFloat)
ACCEPTED(aclopSetAttrListInt)
ACCEPTED(aclopSetAttrListListInt)
ACCEPTED(aclopSetAttrString)
REFUSED(aclopCompileAndExecute)
