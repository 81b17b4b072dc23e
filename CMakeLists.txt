cmake_minimum_required(VERSION 3.25)
project(packlane VERSION 0.1.0 LANGUAGES CXX)

option(PACKLANE_PYTHON "Build the Python extension" OFF)
option(PACKLANE_TESTS "Build the C++ tests" OFF)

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

include(src/formats/formats.cmake)
include(cmake/kernels.cmake)

list(TRANSFORM PACKLANE_FORMATS REPLACE ".+" "Format \\0()" OUTPUT_VARIABLE declarations)
list(TRANSFORM PACKLANE_FORMATS REPLACE ".+" "formats::\\0()" OUTPUT_VARIABLE calls)
list(JOIN calls ", " calls)
configure_file(src/formats/builtin_formats.cpp.in ${PACKLANE_GENERATED}/builtin_formats.cpp @ONLY)

add_library(packlane STATIC ${PACKLANE_GENERATED}/builtin_formats.cpp ${PACKLANE_EMBEDDED_KERNELS})
add_library(packlane::packlane ALIAS packlane)
foreach(layer base encoding tensor formats memory gguf models trace graph passes hlo irpa generate pipeline)
  file(GLOB sources CONFIGURE_DEPENDS src/${layer}/*.cpp)
  target_sources(packlane PRIVATE ${sources})
  # Compiling a layer as one unit parses the standard headers once.
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${layer})
endforeach()
set_target_properties(packlane PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
target_compile_features(packlane PUBLIC cxx_std_20)
# A fused multiply-add would round the reference decoders differently from one CPU to the next.
target_compile_options(packlane PRIVATE ${PACKLANE_WARNINGS} -ffp-contract=off -ftree-vectorize)
target_include_directories(packlane
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE src)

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
  add_subdirectory(tests/cpp)
  add_subdirectory(tools/bench_kernels)
endif()
