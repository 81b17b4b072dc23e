set(support ${PROJECT_SOURCE_DIR}/tests/support)
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp)
file(GLOB kernel_test_sources CONFIGURE_DEPENDS kernels/*_test.cpp)
if(CMAKE_CROSSCOMPILING)
  # `make test-arm` emulates only what differs between CPUs: the kernels, and a model's export.
  set(test_sources ${kernel_test_sources})
  add_executable(export_gguf ${PROJECT_SOURCE_DIR}/examples/export_gguf.cpp)
  target_link_libraries(export_gguf PRIVATE packlane)
else()
  list(APPEND test_sources ${support}/iree_tools.cpp ${support}/comparison.cpp)
endif()

# The objects that ship in modules are the ones tested. Every instruction set has the same names, so
# each becomes a library that the tests open.
set(kernel_libraries "")
foreach(instruction_set IN LISTS PACKLANE_INSTRUCTION_SETS)
  add_library(kernels_${instruction_set} MODULE ${PACKLANE_KERNEL_OBJECTS_${instruction_set}})
  set_target_properties(kernels_${instruction_set} PROPERTIES LINKER_LANGUAGE CXX PREFIX "")
  add_dependencies(kernels_${instruction_set} packlane)
  list(APPEND kernel_libraries kernels_${instruction_set})
endforeach()

function(add_test_program name library)
  add_executable(${name} ${support}/check.cpp ${ARGN})
  target_link_libraries(${name} PRIVATE ${library} ${CMAKE_DL_LIBS})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src ${support})
  # The tests spend their time in the library, so optimizing them would only slow the build.
  target_compile_options(${name} PRIVATE ${PACKLANE_WARNINGS} -O0)
  target_precompile_headers(${name} PRIVATE ${support}/check.h <algorithm> <cmath> <fstream> <map> <random>)
  set_target_properties(${name} PROPERTIES BUILD_RPATH $ORIGIN)
  add_dependencies(${name} ${library} ${kernel_libraries})
  # Each file is a test of its own, so that CTest can run them in parallel.
  foreach(source IN LISTS ARGN)
    if(source MATCHES "([a-z0-9_]+_test)\\.cpp$")
      add_test(NAME ${name}.${CMAKE_MATCH_1} COMMAND ${name} ${CMAKE_MATCH_1}.)
      set_tests_properties(${name}.${CMAKE_MATCH_1} PROPERTIES LABELS ${name} ENVIRONMENT PACKLANE_NO_AMX=1)
    endif()
  endforeach()
endfunction()

add_test_program(packlane_tests packlane ${test_sources})

# What sanitized_tests leaves out: the objects that ship.
add_test_program(kernel_tests packlane ${kernel_test_sources})
set_target_properties(kernel_tests PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)

add_test_program(sanitized_tests packlane ${test_sources})
target_link_libraries(sanitized_tests PRIVATE sanitized_layers)
if(TARGET kernels_sanitized)
  add_dependencies(sanitized_tests kernels_sanitized)
endif()
target_link_options(sanitized_tests PRIVATE ${PACKLANE_SANITIZERS})
set_target_properties(sanitized_tests PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
target_compile_definitions(sanitized_tests PRIVATE PACKLANE_SANITIZED_SET="${PACKLANE_SANITIZED_SET}")
# ASan calls dlopen from its own library, to which only the older kind of search path applies.
target_link_options(sanitized_tests PRIVATE LINKER:--disable-new-dtags)

# Compiling the same templates for each file would take most of the time, so files are joined.
# Each gets a namespace within packlane::testing, and the shared headers are read before that.
file(GLOB shared_headers CONFIGURE_DEPENDS ${support}/*.h)
target_precompile_headers(sanitized_tests PRIVATE ${shared_headers})
set_source_files_properties(${support}/check.cpp ${support}/iree_tools.cpp ${support}/comparison.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(sanitized_tests PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16 UNITY_BUILD_UNIQUE_ID TEST_FILE
  UNITY_BUILD_CODE_BEFORE_INCLUDE "#define testing testing::TEST_FILE"
  UNITY_BUILD_CODE_AFTER_INCLUDE "#undef testing")
