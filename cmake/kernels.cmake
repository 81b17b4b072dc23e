# Compiles the tuned kernels to freestanding objects, and embeds those in the library, which writes
# them beside each module for IREE to link. They are compiled outside CMake's usual rules so that
# flags meant for the host program (sanitizers, LTO, hardening) cannot make them need a runtime.
#
# Sets PACKLANE_KERNEL_FLAGS, PACKLANE_KERNEL_SOURCES, PACKLANE_KERNEL_OBJECTS and PACKLANE_EMBEDDED_KERNELS.

set(PACKLANE_KERNEL_FLAGS
    -std=c++20 -O3 -march=x86-64-v3 -mtune=haswell -fPIC -ffreestanding -ffp-contract=off
    -fno-exceptions -fno-rtti -fno-stack-protector -fno-asynchronous-unwind-tables
    -fvisibility=hidden -U_FORTIFY_SOURCE -I${PROJECT_SOURCE_DIR}/src)
set(PACKLANE_KERNEL_SOURCES "")
set(PACKLANE_KERNEL_OBJECTS "")

if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  file(GLOB PACKLANE_KERNEL_SOURCES CONFIGURE_DEPENDS src/kernels/*.cpp)
  file(GLOB unpack_steps CONFIGURE_DEPENDS src/kernels/formats/*.h)
  foreach(format IN LISTS PACKLANE_FORMATS)
    if(${PROJECT_SOURCE_DIR}/src/kernels/formats/${format}.h IN_LIST unpack_steps)
      configure_file(src/kernels/format_entries.cpp.in ${PACKLANE_GENERATED}/${format}.cpp @ONLY)
      list(APPEND PACKLANE_KERNEL_SOURCES ${PACKLANE_GENERATED}/${format}.cpp)
    endif()
  endforeach()
endif()

foreach(source IN LISTS PACKLANE_KERNEL_SOURCES)
  cmake_path(GET source STEM name)
  set(object ${PACKLANE_GENERATED}/${name}.o)
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${CMAKE_CXX_COMPILER} ${PACKLANE_KERNEL_FLAGS} -MD -MF ${object}.d -c ${source} -o ${object}
    DEPENDS ${source}
    DEPFILE ${object}.d
    COMMENT "Building kernels: ${name}"
    VERBATIM)
  list(APPEND PACKLANE_KERNEL_OBJECTS ${object})
endforeach()

set(PACKLANE_EMBEDDED_KERNELS ${PACKLANE_GENERATED}/embedded_kernels.cpp)
add_custom_command(
  OUTPUT ${PACKLANE_EMBEDDED_KERNELS}
  COMMAND ${CMAKE_COMMAND} "-DOBJECTS=${PACKLANE_KERNEL_OBJECTS}" -DOUTPUT=${PACKLANE_EMBEDDED_KERNELS}
          -P ${CMAKE_CURRENT_LIST_DIR}/embed_kernels.cmake
  DEPENDS ${PACKLANE_KERNEL_OBJECTS} ${CMAKE_CURRENT_LIST_DIR}/embed_kernels.cmake
  VERBATIM)
