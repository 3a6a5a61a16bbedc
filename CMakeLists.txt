cmake_minimum_required(VERSION 3.18)
project(acl_guard LANGUAGES C)

option(ACL_GUARD_WERROR "Treat C warnings as errors" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${ACL_GUARD_WERROR}>:-Werror>)
find_package(Threads REQUIRED)

# Binaries go to _acl_guard/, which exists only when installed, so a checkout cannot shadow them.
add_subdirectory(csrc)
add_subdirectory(stubs)
