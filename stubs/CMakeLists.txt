# Stand-ins for the vendor's libraries. Also configures alone: cmake -S stubs -B build
cmake_minimum_required(VERSION 3.18)
if(NOT PROJECT_NAME)
    project(acl_guard_stubs LANGUAGES C)
    add_compile_options(-Wall -Wextra -Wshadow)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wno-unused-parameter) # The vendor's signatures are not ours to trim.

file(GLOB runtime_sources CONFIGURE_DEPENDS ascendcl/*.c)
add_library(sim_runtime OBJECT ${runtime_sources})
add_library(sim_ascendcl SHARED $<TARGET_OBJECTS:sim_runtime>)
set_target_properties(sim_ascendcl PROPERTIES OUTPUT_NAME ascendcl)
target_link_libraries(sim_ascendcl PRIVATE Threads::Threads)
target_link_options(sim_ascendcl PRIVATE LINKER:-Bsymbolic,--hash-style=gnu,-z,nodelete)
install(TARGETS sim_ascendcl DESTINATION _acl_guard/sim)
