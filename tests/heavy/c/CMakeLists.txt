# The core, the simulator and the programs that exercise them, without Python.
cmake_minimum_required(VERSION 3.18)
project(acl_guard_tests LANGUAGES C)

add_subdirectory(../../.. product EXCLUDE_FROM_ALL)
find_package(Threads REQUIRED)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Werror)

foreach(program churn forks overflow paths resets tokens)
    add_executable(${program} ${program}.c)
    target_link_libraries(${program} acl_guard sim_ascendcl Threads::Threads)
endforeach()
add_executable(simulator ../../sim/stress.c)
target_link_libraries(simulator sim_ascendcl Threads::Threads)
