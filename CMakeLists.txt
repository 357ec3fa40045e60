cmake_minimum_required(VERSION 3.25)
project(sds LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
# Most of the compiler's time goes to the standard headers, which a dozen files then share.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-ffunction-sections -fdata-sections)
# Generated structs are initialized by the names of only some fields.
set(warnings -Wall -Wextra -Wno-missing-field-initializers)

option(SDS_FUZZ "Build only the core's own test programs, under ASan and UBSan" OFF)
if(SDS_FUZZ)
  add_compile_options(-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -g1)
  # Compiling takes longer than fuzzing.
  add_compile_options(-O0 --param=asan-instrumentation-with-call-threshold=0)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 50)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
foreach(header db.h hwy/highway.h libaec.h xxhash.h)
  string(MAKE_C_IDENTIFIER ${header} folder)
  find_path(${folder} ${header})
  if(NOT ${folder})
    message(FATAL_ERROR "${header} is missing. On Debian: apt-get install libaec-dev libdb5.3-dev libhwy-dev libxxhash-dev")
  endif()
  include_directories(SYSTEM ${${folder}})
endforeach()

# proto: Python modules for everyone, and structs for the C++ that does without libprotobuf.
set(generated ${CMAKE_BINARY_DIR}/generated)
file(GLOB protos CONFIGURE_DEPENDS proto/*.proto)
add_custom_command(
  OUTPUT ${generated}/proto/messages.h
  COMMAND Python::Interpreter ${CMAKE_SOURCE_DIR}/proto/generate.py ${generated}
  DEPENDS ${protos} proto/generate.py
  VERBATIM)
install(DIRECTORY ${generated}/sds/proto DESTINATION .)

# Objects and not an archive, as nothing refers to the files that register filters, parsers and kinds of candidate.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS core/src/*.cc)
add_library(core OBJECT ${core_sources} ${generated}/proto/messages.h)
target_include_directories(core PUBLIC ${CMAKE_SOURCE_DIR})
target_include_directories(core SYSTEM PUBLIC ${generated})
target_compile_options(core PRIVATE ${warnings})
set_source_files_properties(core/src/codecs/lanes.cc core/src/kernels/sorting.cc core/src/filters/bitshuffle.cc
  PROPERTIES COMPILE_OPTIONS -O3)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_source_files_properties(core/src/kernels/checksum_avx2.cc PROPERTIES COMPILE_OPTIONS "-O3;-mavx2")
endif()

# Static and hidden, so that they neither displace a program's own copies nor bind to those. Where there is no
# archive, as in conda, the environment's shared library is the program's too.
foreach(solver zstd lz4 deflate aec)
  find_library(${solver}_archive NAMES lib${solver}.a ${solver})
  if(NOT ${solver}_archive)
    message(FATAL_ERROR "lib${solver}.a is missing. On Debian: apt-get install lib${solver}-dev")
  endif()
  target_link_libraries(core PUBLIC ${${solver}_archive})
endforeach()

# Debian 12 has no c-blosc2, so it comes from its makers' wheel. Linking it into one object hides the zstd and LZ4 that it
# brings from ours. Its calls that read the environment or reach plugins go to stand-ins in blosc_chunk.cc.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(*u.find_spec('blosc2').submodule_search_locations, end='')"
  OUTPUT_VARIABLE blosc2_package COMMAND_ERROR_IS_FATAL ANY)
file(COPY ${blosc2_package}/include DESTINATION ${CMAKE_BINARY_DIR}/blosc2)
target_include_directories(core SYSTEM PRIVATE ${CMAKE_BINARY_DIR}/blosc2/include)
file(GLOB blosc2_archive ${blosc2_package}/lib*/libblosc2.a)
file(COPY_FILE ${blosc2_archive} ${CMAKE_BINARY_DIR}/blosc2/libblosc2.a ONLY_IF_DIFFERENT)
add_custom_command(
  OUTPUT libprivate_blosc2.a
  COMMAND ${CMAKE_LINKER} -r -u b2nd_from_schunk ${CMAKE_BINARY_DIR}/blosc2/libblosc2.a -o blosc2.o
    --wrap=getenv --wrap=dlopen --wrap=popen --wrap=register_codecs --wrap=register_filters --wrap=zfp_getcell
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=blosc2_* --keep-global-symbol=b2nd_* --strip-unneeded blosc2.o
  COMMAND ${CMAKE_AR} rcs libprivate_blosc2.a blosc2.o
  DEPENDS ${CMAKE_BINARY_DIR}/blosc2/libblosc2.a
  VERBATIM)
target_sources(core PRIVATE ${CMAKE_BINARY_DIR}/libprivate_blosc2.a)
target_link_libraries(core PUBLIC ${CMAKE_BINARY_DIR}/libprivate_blosc2.a)

target_link_libraries(core PUBLIC pthread dl)  # apart from libc before glibc 2.34
target_link_options(core PUBLIC LINKER:--exclude-libs,ALL)

if(SDS_FUZZ)
  file(GLOB programs CONFIGURE_DEPENDS tests/core/*.cc)
  foreach(program ${programs})
    cmake_path(GET program STEM name)
    add_executable(${name} ${program})
    target_link_libraries(${name} PRIVATE core)
  endforeach()
  return()
endif()

find_package(nanobind CONFIG REQUIRED)
function(add_python_module name folder library)
  nanobind_add_module(${name} NB_SUPPRESS_WARNINGS ${ARGN})
  target_link_libraries(${name} PRIVATE ${library})
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL)
  nanobind_add_stub(${name}_stub MODULE ${name} OUTPUT ${name}.pyi PYTHON_PATH $<TARGET_FILE_DIR:${name}> DEPENDS ${name})
  install(TARGETS ${name} LIBRARY DESTINATION ${folder})
  install(FILES ${CMAKE_BINARY_DIR}/${name}.pyi DESTINATION ${folder})
endfunction()
file(GLOB binding_sources CONFIGURE_DEPENDS core/binding/*.cc)
add_python_module(native core core ${binding_sources})
find_library(berkeley_db NAMES db-5.3 db NAMES_PER_DIR REQUIRED)
add_python_module(berkeley server/catalog "${berkeley_db};pthread" server/catalog/berkeley.cc)

# The engine carries its own C++ runtime. Loading the system's would decide, by its soname, which one a
# library that the program loads later gets.
file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS client/engine/*.cc)
add_library(sds_engine MODULE ${engine_sources})
target_link_libraries(sds_engine PRIVATE core)
target_compile_options(sds_engine PRIVATE ${warnings})
target_link_options(sds_engine PRIVATE -static-libstdc++ -static-libgcc
  LINKER:--gc-sections,--as-needed,--no-undefined,--version-script=${CMAKE_SOURCE_DIR}/client/engine/exports.map)

# Whatever a preloaded library depends on becomes global, so the shim has libc alone.
file(GLOB shim_sources CONFIGURE_DEPENDS client/shim/*.cc)
add_library(sds_shim MODULE ${shim_sources})
target_include_directories(sds_shim PRIVATE ${CMAKE_SOURCE_DIR})
target_compile_options(sds_shim PRIVATE ${warnings} -fno-exceptions -fno-rtti -fno-threadsafe-statics)
target_link_options(sds_shim PRIVATE -nodefaultlibs LINKER:--as-needed,--no-undefined)
target_link_libraries(sds_shim PRIVATE dl c)

add_library(sds_auditor MODULE client/auditor/auditor.cc)
target_include_directories(sds_auditor PRIVATE ${CMAKE_SOURCE_DIR})
target_compile_options(sds_auditor PRIVATE ${warnings} -fno-builtin -fno-exceptions -fno-stack-protector)
target_link_options(sds_auditor PRIVATE -nostdlib LINKER:--no-undefined)
install(TARGETS sds_auditor sds_engine sds_shim LIBRARY DESTINATION client/lib)

# Beside the package, so that starting Python under `sds run` imports none of it.
install(FILES client/archives/sds-xarray.pth DESTINATION ${SKBUILD_PLATLIB_DIR})
install(FILES client/archives/hook.py DESTINATION ${SKBUILD_PLATLIB_DIR} RENAME _sds_xarray_hook.py)

set(SDS_LICENSES "" CACHE PATH "A folder with the licences of what a wheel for others has compiled in")
if(SDS_LICENSES)
  install(DIRECTORY ${SDS_LICENSES}/ DESTINATION licenses)
endif()
