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

# Every source is compiled once, and the three layouts link the same objects.
file(GLOB runtime_sources CONFIGURE_DEPENDS ascendcl/*.c)
add_library(sim_runtime OBJECT ${runtime_sources})
foreach(part upper/model upper/dvpp upper/nnop upper/op upper/linkage
        layouts/weights_direct layouts/weights_public layouts/old layouts/empty)
    get_filename_component(name ${part} NAME)
    add_library(sim_${name} OBJECT ascendcl/${part}.c)
endforeach()

# Build FOLDER/libNAME.so from PARTS, depending on NEEDS. The build tree mirrors the install.
function(vendor_library target folder name)
    cmake_parse_arguments(PARSE_ARGV 3 arg "" "" "PARTS;NEEDS")
    add_library(${target} SHARED)
    foreach(part ${arg_PARTS})
        target_sources(${target} PRIVATE $<TARGET_OBJECTS:sim_${part}>)
    endforeach()
    set_target_properties(${target} PROPERTIES
        OUTPUT_NAME ${name}
        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder}
        LINKER_LANGUAGE C
        BUILD_WITH_INSTALL_RPATH ON)
    if(arg_NEEDS)
        set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN)
    endif()
    target_link_libraries(${target} PRIVATE ${arg_NEEDS} Threads::Threads)
    # The simulator's threads and fork handler outlive a dlclose, hence nodelete.
    target_link_options(${target} PRIVATE
        LINKER:-Bsymbolic,--hash-style=gnu,--no-as-needed,-z,nodelete)
    install(TARGETS ${target} DESTINATION _acl_guard/${folder})
endfunction()

# One library that exports everything, as up to CANN 8.2.
vendor_library(sim_ascendcl sim ascendcl PARTS runtime model weights_direct dvpp nnop op linkage)
foreach(name acl_rt acl_dvpp nnopbase acl_op_compiler)
    vendor_library(sim_${name} sim ${name} PARTS empty NEEDS sim_ascendcl)
endforeach()

# CANN 8.5 and later.
vendor_library(split_rt sim/split acl_rt PARTS runtime)
vendor_library(split_mdl sim/split acl_mdl PARTS model weights_public NEEDS split_rt)
vendor_library(split_op sim/split acl_op_executor PARTS op NEEDS split_rt)
vendor_library(split_dvpp sim/split acl_dvpp PARTS dvpp NEEDS split_rt)
vendor_library(split_nnop sim/split nnopbase PARTS nnop NEEDS split_rt)
vendor_library(split_ascendcl sim/split ascendcl PARTS linkage NEEDS split_rt split_mdl split_op)
vendor_library(split_op_compiler sim/split acl_op_compiler PARTS empty NEEDS split_ascendcl)

# CANN 5.x.
vendor_library(old_ascendcl sim/old ascendcl PARTS runtime model weights_direct dvpp op old)
set(old_exports ${CMAKE_CURRENT_SOURCE_DIR}/ascendcl/layouts/old.map)
target_link_options(old_ascendcl PRIVATE LINKER:--version-script=${old_exports})
set_target_properties(old_ascendcl PROPERTIES LINK_DEPENDS ${old_exports})

# The torch_npu wheel also names these.
foreach(name hccl ge_runner graph acl_tdt_channel)
    vendor_library(sim_${name} sim ${name} PARTS empty)
    install(TARGETS sim_${name} DESTINATION _acl_guard/sim/split)
endforeach()

install(DIRECTORY pyacl/acl DESTINATION _acl_guard/sim/python FILES_MATCHING PATTERN "*.py"
    PATTERN __pycache__ EXCLUDE)
install(FILES pyacl/acl_guard_sim.pth DESTINATION .)
