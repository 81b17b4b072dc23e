cmake_minimum_required(VERSION 3.25)
project(packlane VERSION 0.1.0 LANGUAGES CXX)

option(PACKLANE_PYTHON "Build the Python extension" OFF)
option(PACKLANE_TESTS "Build the C++ tests" OFF)
option(PACKLANE_FUZZ "Build the fuzzers, and the library with their instrumentation; needs Clang" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# -O3 doubles the build time, and the code that needs it, the kernels, has flags of its own.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

set(PACKLANE_WARNINGS -Wall -Wextra -Wno-missing-field-initializers)
set(PACKLANE_GENERATED ${PROJECT_BINARY_DIR}/generated)
set(PACKLANE_LAYERS
    base encoding tensor ops formats state memory gguf models trace graph passes hlo irpa backends runtime pipeline)
set(PACKLANE_SANITIZERS -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
    -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)

include(src/formats/formats.cmake)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
include(cmake/json.cmake)
include(cmake/layers.cmake)
# The fuzzers never run a kernel, so their build takes this file from another.
if(NOT PACKLANE_EMBEDDED_KERNELS)
  include(cmake/kernels.cmake)
endif()

list(TRANSFORM PACKLANE_FORMATS REPLACE ".+" "Format \\0()" OUTPUT_VARIABLE declarations)
list(TRANSFORM PACKLANE_FORMATS REPLACE ".+" "formats::\\0()" OUTPUT_VARIABLE calls)
list(JOIN calls ", " calls)
configure_file(src/formats/builtin_formats.cpp.in ${PACKLANE_GENERATED}/builtin_formats.cpp @ONLY)
set(PACKLANE_GENERATED_SOURCES ${PACKLANE_GENERATED}/builtin_formats.cpp ${PACKLANE_EMBEDDED_KERNELS})

add_library(packlane STATIC ${PACKLANE_GENERATED_SOURCES})
add_library(packlane::packlane ALIAS packlane)
packlane_add_layers(packlane ${PACKLANE_LAYERS})
target_link_options(packlane PUBLIC -pthread)
# The library itself runs these two objects, to check the AMX core before `host` stands for it.
if(avx512_vnni IN_LIST PACKLANE_INSTRUCTION_SETS)
  target_sources(packlane PRIVATE ${PACKLANE_GENERATED}/avx512_vnni/amx.o ${PACKLANE_GENERATED}/avx512_vnni/q4_0.o)
  target_compile_definitions(packlane PRIVATE PACKLANE_LINKS_AMX)
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/packlane)
write_basic_package_version_file(packlaneConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS packlane EXPORT packlane COMPONENT library)
install(DIRECTORY include/ DESTINATION include COMPONENT library)
install(EXPORT packlane FILE packlaneConfig.cmake NAMESPACE packlane:: DESTINATION ${package_folder} COMPONENT library)
install(FILES ${PROJECT_BINARY_DIR}/packlaneConfigVersion.cmake DESTINATION ${package_folder} COMPONENT library)

if(PACKLANE_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(nanobind CONFIG REQUIRED)
  file(GLOB sources CONFIGURE_DEPENDS src/bindings/*.cpp)
  nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${sources})
  set_target_properties(_core PROPERTIES UNITY_BUILD ON)
  target_include_directories(_core PRIVATE src)
  target_link_libraries(_core PRIVATE packlane)
  install(TARGETS _core DESTINATION packlane COMPONENT python)
endif()

if(PACKLANE_TESTS)
  enable_testing()
  include(cmake/sanitized.cmake)
  add_subdirectory(tests/cpp)
  add_subdirectory(tools/bench/kernels)
endif()

if(PACKLANE_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
