"""Memory for the image and video units."""

from acl._binding import HANDLE, SIZE, Out, bind, refuse_others

dvpp_malloc = bind("acldvppMalloc", Out(HANDLE), SIZE)
dvpp_free = bind("acldvppFree", HANDLE)

__getattr__ = refuse_others(__name__)
