# One shared library with a SONAME, so that a preloaded copy and Python's are the same core.
add_library(acl_guard SHARED
    calls.c devices.c folder.c groups.c guard_calls.c guard_tokens.c interpose.c ledger.c misuse.c
    modules.c names.c ordering.c process.c python_frames.c rebind.c region.c scopes.c shortages.c
    slots.c stacks.c threads.c watch.c)
target_include_directories(acl_guard PUBLIC .)
target_link_libraries(acl_guard PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# The hooks outlive any dlclose. -z now keeps the loader out of wrappers and forked children.
target_link_options(acl_guard PRIVATE LINKER:-z,nodelete LINKER:-z,now)
target_compile_options(acl_guard PRIVATE -fno-semantic-interposition -fno-plt)
# GCC clears small structs on x86 with `rep stos`, whose start-up is a twentieth of a watched call.
include(CheckCCompilerFlag)
check_c_compiler_flag("-Werror -mstringop-strategy=vector_loop" HAS_STRINGOP_STRATEGY)
target_compile_options(acl_guard PRIVATE
    $<$<BOOL:${HAS_STRINGOP_STRATEGY}>:-mstringop-strategy=vector_loop>)
set_target_properties(acl_guard PROPERTIES INTERPROCEDURAL_OPTIMIZATION_RELEASE ON)

add_library(acl_guard_attach MODULE attach.c)
target_link_libraries(acl_guard_attach PRIVATE acl_guard)

# Without Python's build there is still a core, for the C tests.
if(NOT SKBUILD)
    return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
target_compile_definitions(acl_guard PRIVATE AG_WITH_PYTHON)
target_include_directories(acl_guard SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_link_options(acl_guard PRIVATE LINKER:--no-undefined)

add_custom_command(OUTPUT _core.c DEPENDS layout.h api.h binding.h
    COMMAND ${CMAKE_COMMAND} -E cat ${CMAKE_CURRENT_SOURCE_DIR}/layout.h
        ${CMAKE_CURRENT_SOURCE_DIR}/api.h > _core.cdef
    COMMAND Python::Interpreter -m cffi.gen_src read-sources _acl_guard._core _core.cdef
        ${CMAKE_CURRENT_SOURCE_DIR}/binding.h _core.c)
python_add_library(_core MODULE WITH_SOABI _core.c)
target_compile_definitions(_core PRIVATE _CFFI_NO_LIMITED_API)
target_compile_options(_core PRIVATE -w -fno-plt)
target_link_libraries(_core PRIVATE acl_guard)

set_target_properties(_core acl_guard_attach PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS _core acl_guard acl_guard_attach DESTINATION _acl_guard)
