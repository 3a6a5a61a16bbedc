"""A stand-in for pyACL, the vendor's Python binding, on acl_guard's simulated runtime."""

import ctypes

from acl import mdl, media, rt, util
from acl._binding import HANDLE, INT, SIZE, TEXT, UINT, Out, bind, refuse_others

__all__ = ["mdl", "media", "rt", "util"]

_init = bind("aclInit", TEXT)
finalize = bind("aclFinalize")
finalize_reference = bind("aclFinalizeReference", Out(ctypes.c_uint64))
get_soc_name = bind("aclrtGetSocName", result=TEXT)
get_version = bind("aclrtGetVersion", Out(INT), Out(INT), Out(INT))
get_recent_err_msg = bind("aclGetRecentErrMsg", result=TEXT)

create_data_buffer = bind("aclCreateDataBuffer", HANDLE, SIZE, result=HANDLE)
destroy_data_buffer = bind("aclDestroyDataBuffer", HANDLE)
update_data_buffer = bind("aclUpdateDataBuffer", HANDLE, HANDLE, SIZE)
get_data_buffer_addr = bind("aclGetDataBufferAddr", HANDLE, result=HANDLE)
get_data_buffer_size = bind("aclGetDataBufferSize", HANDLE, result=UINT)
get_data_buffer_size_v2 = bind("aclGetDataBufferSizeV2", HANDLE, result=SIZE)


def init(config_path: str = "", /) -> int:
    """Initialise ACL, with a configuration file or without."""
    return _init(config_path)


__getattr__ = refuse_others(__name__)
