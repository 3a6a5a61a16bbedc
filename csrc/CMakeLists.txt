file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/(attach|folder|guest|handle|job|process|witness)\\.c$")

# Python and a preloaded core can work together only if they agree on all of this.
file(GLOB shared CONFIGURE_DEPENDS *.def api.h layout.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shared})
set(edition "${SKBUILD_PROJECT_VERSION}")
foreach(file ${shared})
    file(SHA256 ${file} digest)
    string(SHA256 edition "${edition}${digest}")
endforeach()
string(SUBSTRING ${edition} 0 7 edition)
set_source_files_properties(calls.c _core.c PROPERTIES COMPILE_DEFINITIONS AG_EDITION=0x${edition})

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION_RELEASE ON)
add_library(core_parts OBJECT ${sources})
target_link_libraries(core_parts PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
# The hooks outlive any dlclose. -z now keeps the loader out of wrappers and forked children.
target_link_options(core_parts PUBLIC LINKER:-z,nodelete LINKER:-z,now)
target_compile_options(core_parts PUBLIC -fno-semantic-interposition -fno-plt)
# GCC clears small structs on x86 with `rep stos`, whose start-up is a twentieth of a watched call.
include(CheckCCompilerFlag)
check_c_compiler_flag("-Werror -mstringop-strategy=vector_loop" HAS_STRINGOP_STRATEGY)
target_compile_options(core_parts PUBLIC
    $<$<BOOL:${HAS_STRINGOP_STRATEGY}>:-mstringop-strategy=vector_loop>)

# One shared library with a SONAME, so that a preloaded copy and Python's are the same core.
add_library(acl_guard SHARED folder.c job.c process.c)
target_include_directories(acl_guard PUBLIC .)
target_link_libraries(acl_guard PRIVATE core_parts)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION_RELEASE OFF)

add_library(acl_guard_attach MODULE attach.c)
target_link_libraries(acl_guard_attach PRIVATE acl_guard)

# Without Python's build there is still a core, for the C tests.
if(NOT SKBUILD)
    return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
target_compile_definitions(core_parts PRIVATE AG_WITH_PYTHON)
target_include_directories(core_parts SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_link_options(acl_guard PRIVATE LINKER:--no-undefined)

add_custom_command(OUTPUT _core.c DEPENDS layout.h api.h binding.h
    COMMAND ${CMAKE_COMMAND} -E cat ${CMAKE_CURRENT_SOURCE_DIR}/layout.h
        ${CMAKE_CURRENT_SOURCE_DIR}/api.h > _core.cdef
    COMMAND Python::Interpreter -m cffi.gen_src read-sources _acl_guard._core _core.cdef
        ${CMAKE_CURRENT_SOURCE_DIR}/binding.h _core.c)
add_library(binding OBJECT _core.c handle.c)
target_include_directories(binding PRIVATE .)
target_compile_definitions(binding PRIVATE _CFFI_NO_LIMITED_API)
target_compile_options(binding PRIVATE -fno-plt)
set_source_files_properties(_core.c PROPERTIES COMPILE_OPTIONS -w)
target_link_libraries(binding PRIVATE Python::Module)

python_add_library(_core MODULE WITH_SOABI $<TARGET_OBJECTS:binding>)
target_link_libraries(_core PRIVATE acl_guard)

# The same module with a core inside it, for when another version's core is preloaded.
python_add_library(guest MODULE WITH_SOABI guest.c $<TARGET_OBJECTS:binding>)
target_link_libraries(guest PRIVATE core_parts)
target_link_options(guest PRIVATE LINKER:-Bsymbolic)
set_target_properties(guest PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY guest
    INTERPROCEDURAL_OPTIMIZATION_RELEASE ON)

add_executable(signal-witness witness.c)

set_target_properties(_core acl_guard_attach PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS _core acl_guard acl_guard_attach signal-witness DESTINATION _acl_guard)
install(TARGETS guest DESTINATION _acl_guard/guest)
