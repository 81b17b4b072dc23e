file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)
if(CMAKE_CROSSCOMPILING)
  # `make test-arm` emulates only what differs between CPUs: the kernels, and a model's export.
  set(test_sources kernels_test.cpp attention_kernel_test.cpp)
  add_executable(export_gguf ${PROJECT_SOURCE_DIR}/examples/export_gguf.cpp)
  target_link_libraries(export_gguf PRIVATE packlane)
else()
  list(APPEND test_sources iree_tools.cpp comparison.cpp)
endif()
add_executable(packlane_tests check.cpp ${test_sources})
target_link_libraries(packlane_tests PRIVATE packlane)
target_include_directories(packlane_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
# The tests spend their time in the library, so optimizing them would only slow the build.
target_compile_options(packlane_tests PRIVATE ${PACKLANE_WARNINGS} -O0)
target_precompile_headers(packlane_tests PRIVATE check.h <algorithm> <cmath> <fstream> <map> <random>)
add_test(NAME packlane_tests COMMAND packlane_tests)

# The objects that ship in modules are the ones tested. Every instruction set has the same names, so
# each becomes a library that the tests open.
foreach(instruction_set IN LISTS PACKLANE_INSTRUCTION_SETS)
  add_library(kernels_${instruction_set} MODULE ${PACKLANE_KERNEL_OBJECTS_${instruction_set}})
  set_target_properties(kernels_${instruction_set} PROPERTIES LINKER_LANGUAGE CXX PREFIX "")
  add_dependencies(kernels_${instruction_set} packlane)
  add_dependencies(packlane_tests kernels_${instruction_set})
endforeach()
target_link_libraries(packlane_tests PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(packlane_tests PROPERTIES BUILD_RPATH $ORIGIN)
