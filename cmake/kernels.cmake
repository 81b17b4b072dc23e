# Compiles the tuned kernels to freestanding objects, and embeds those in the library, which writes
# them beside each module for IREE to link. They are compiled outside CMake's usual rules so that
# flags meant for the host program (sanitizers, LTO, hardening) cannot make them need a runtime.
#
# Sets PACKLANE_KERNEL_OBJECTS, PACKLANE_KERNEL_OBJECTS_<set> and PACKLANE_EMBEDDED_KERNELS.

set(PACKLANE_KERNEL_FLAGS
    -std=c++20 -O3 -fPIC -ffreestanding -ffp-contract=off
    -fno-exceptions -fno-rtti -fno-stack-protector -fno-asynchronous-unwind-tables
    -fvisibility=hidden -U_FORTIFY_SOURCE)
list(JOIN PACKLANE_KERNEL_FLAGS "\n" portable_flags)
list(APPEND PACKLANE_KERNEL_FLAGS -I${PROJECT_SOURCE_DIR}/src)
# src/backends/cpu/targets.cpp has a target for each.
set(flags_avx2 -march=x86-64-v3 -mtune=haswell)
set(flags_avx_vnni ${flags_avx2} -mavxvnni)
set(flags_avx512 -march=x86-64-v4 -mtune=skylake-avx512)
set(flags_avx512_vnni -march=x86-64-v4 -mtune=icelake-server -mavx512vnni -mavx512vbmi)
# GCC's scheduling before register allocation makes the unrolled loops spill.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(flags_arm -fno-schedule-insns)
endif()
set(flags_neon -march=armv8-a ${flags_arm})
set(flags_neon_dotprod -march=armv8.2-a+dotprod ${flags_arm})
set(flags_neon_i8mm -march=armv8.2-a+dotprod+i8mm ${flags_arm})

set(instruction_sets "")
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(instruction_sets avx2 avx512 avx_vnni avx512_vnni)
  set(intrinsics_header immintrin.h)
elseif(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  set(instruction_sets neon neon_dotprod neon_i8mm)
  set(intrinsics_header arm_neon.h)
endif()
set(PACKLANE_INSTRUCTION_SETS "${instruction_sets}" CACHE STRING "The kernels to build")

set(PACKLANE_KERNEL_OBJECTS "")

file(GLOB_RECURSE PACKLANE_KERNEL_SOURCES CONFIGURE_DEPENDS src/kernels/*.cpp)
file(GLOB unpack_steps CONFIGURE_DEPENDS src/kernels/formats/*.h)
foreach(format IN LISTS PACKLANE_FORMATS)
  if(${PROJECT_SOURCE_DIR}/src/kernels/formats/${format}.h IN_LIST unpack_steps)
    configure_file(src/kernels/matmul/format_entries.cpp.in ${PACKLANE_GENERATED}/${format}.cpp @ONLY)
    list(APPEND PACKLANE_KERNEL_SOURCES ${PACKLANE_GENERATED}/${format}.cpp)
    file(STRINGS src/kernels/formats/${format}.h is_packed REGEX "using Group")
    if(is_packed)
      string(APPEND amx_includes "#include \"kernels/formats/${format}.h\"\n")
      string(APPEND amx_formats "PACKLANE_PACKED(${format})\n")
    endif()
  endif()
endforeach()
# The AMX core is built for AVX-512, and on a stand-in for AVX2.
configure_file(src/kernels/amx/amx.cpp.in ${PACKLANE_GENERATED}/amx.cpp @ONLY)
set(PACKLANE_KERNEL_SOURCES_avx2 ${PACKLANE_GENERATED}/amx.cpp)
set(PACKLANE_KERNEL_SOURCES_avx512_vnni ${PACKLANE_GENERATED}/amx.cpp)

# The Python package carries the sources too, and builds the Arm kernels from them on demand.
if(PACKLANE_PYTHON)
  set(shipped packlane/_kernel_sources)
  file(CONFIGURE OUTPUT ${PACKLANE_GENERATED}/flags.txt CONTENT "${portable_flags}\n")
  install(FILES ${PACKLANE_KERNEL_SOURCES} ${PACKLANE_GENERATED}/flags.txt DESTINATION ${shipped} COMPONENT python)
  install(DIRECTORY src/kernels src/codebooks DESTINATION ${shipped} COMPONENT python FILES_MATCHING PATTERN *.h)
  install(FILES src/encoding/turbo_quant_constants.h DESTINATION ${shipped}/encoding COMPONENT python)
  install(FILES src/ops/nn/activation_kind.h DESTINATION ${shipped}/ops/nn COMPONENT python)
endif()

foreach(instruction_set IN LISTS PACKLANE_INSTRUCTION_SETS)
  file(MAKE_DIRECTORY ${PACKLANE_GENERATED}/${instruction_set})
  set(compile ${CMAKE_CXX_COMPILER} ${PACKLANE_KERNEL_FLAGS} ${flags_${instruction_set}})
  # Reading the header of the intrinsics would take half the time of each object.
  set(intrinsics ${PACKLANE_GENERATED}/${instruction_set}/intrinsics.h)
  file(CONFIGURE OUTPUT ${intrinsics} CONTENT "#include <${intrinsics_header}>\n")
  add_custom_command(
    OUTPUT ${intrinsics}.gch
    COMMAND ${compile} -x c++-header ${intrinsics} -o ${intrinsics}.gch
    DEPENDS ${intrinsics} ${CMAKE_CXX_COMPILER}
    VERBATIM)
  foreach(source IN LISTS PACKLANE_KERNEL_SOURCES PACKLANE_KERNEL_SOURCES_${instruction_set})
    cmake_path(GET source STEM name)
    set(object ${PACKLANE_GENERATED}/${instruction_set}/${name}.o)
    add_custom_command(
      OUTPUT ${object}
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${compile} -include ${intrinsics}
              -MD -MF ${object}.d -c ${source} -o ${object}
      DEPENDS ${source} ${intrinsics}.gch
      DEPFILE ${object}.d
      COMMENT "Building ${instruction_set} kernels: ${name}"
      VERBATIM)
    list(APPEND PACKLANE_KERNEL_OBJECTS ${object})
    list(APPEND PACKLANE_KERNEL_OBJECTS_${instruction_set} ${object})
  endforeach()
endforeach()

set(PACKLANE_EMBEDDED_KERNELS ${PACKLANE_GENERATED}/embedded_kernels.cpp)
add_custom_command(
  OUTPUT ${PACKLANE_EMBEDDED_KERNELS}
  COMMAND ${CMAKE_COMMAND} "-DOBJECTS=${PACKLANE_KERNEL_OBJECTS}" -DOUTPUT=${PACKLANE_EMBEDDED_KERNELS}
          -P ${CMAKE_CURRENT_LIST_DIR}/embed_kernels.cmake
  DEPENDS ${PACKLANE_KERNEL_OBJECTS} ${CMAKE_CURRENT_LIST_DIR}/embed_kernels.cmake
  VERBATIM)
