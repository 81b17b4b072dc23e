file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(packlane_tests check.cpp iree_tools.cpp comparison.cpp ${test_sources})
target_link_libraries(packlane_tests PRIVATE packlane)
target_include_directories(packlane_tests PRIVATE ${PROJECT_SOURCE_DIR}/src ${PACKLANE_GENERATED})
# The tests spend their time in the library, so optimizing them would only slow the build.
target_compile_options(packlane_tests PRIVATE ${PACKLANE_WARNINGS} -O0)
target_precompile_headers(packlane_tests PRIVATE check.h <algorithm> <cmath> <fstream> <map> <random>)
add_test(NAME packlane_tests COMMAND packlane_tests)

# The objects that ship in modules are the ones tested. freestanding.o stands in for the C library,
# which this program has.
set(kernel_objects ${PACKLANE_KERNEL_OBJECTS})
list(FILTER kernel_objects EXCLUDE REGEX "/freestanding\\.o$")
target_link_libraries(packlane_tests PRIVATE ${kernel_objects})

set(tuned_formats "")
foreach(format IN LISTS PACKLANE_FORMATS)
  if(${PACKLANE_GENERATED}/${format}.o IN_LIST kernel_objects)
    string(APPEND tuned_formats " X(${format})")
  endif()
endforeach()
file(CONFIGURE OUTPUT ${PACKLANE_GENERATED}/tuned_formats.h
     CONTENT "#pragma once\n#define PACKLANE_FOR_EACH_TUNED_FORMAT(X)${tuned_formats}\n")
if(kernel_objects)
  target_compile_definitions(packlane_tests PRIVATE PACKLANE_HAS_KERNELS)
endif()
