# Layers of the library and the kernels again, under ASan and UBSan, for `sanitized_tests`. Nothing here is
# built by default, installed or embedded.

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  set(simplest_set neon_dotprod)
else()
  set(simplest_set avx2)
endif()
set(PACKLANE_SANITIZED_SET ${simplest_set} CACHE STRING "The kernels to test under sanitizers")

# Gives `target` the sanitizers at an optimization level.
function(packlane_sanitize target level)
  target_compile_options(${target} PRIVATE ${PACKLANE_SANITIZERS} ${level} -g1)
  target_link_options(${target} PRIVATE ${PACKLANE_SANITIZERS})
  set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
endfunction()

# Instrumenting every layer takes minutes, so the default is those that read files.
set(PACKLANE_SANITIZED_LAYERS "base;encoding;formats;gguf;irpa" CACHE STRING "The layers to test under sanitizers, or all")
set(layers ${PACKLANE_SANITIZED_LAYERS})
if(layers STREQUAL "all")
  set(layers ${PACKLANE_LAYERS})
endif()

# A program links these objects first, and takes only the other layers from the library.
add_library(sanitized_layers OBJECT)
packlane_add_layers(sanitized_layers ${layers})
packlane_sanitize(sanitized_layers -O0)

if(PACKLANE_SANITIZED_SET IN_LIST PACKLANE_INSTRUCTION_SETS)
  # The sanitizers bring their own memcpy and memset.
  set(sources ${PACKLANE_KERNEL_SOURCES} ${PACKLANE_KERNEL_SOURCES_${PACKLANE_SANITIZED_SET}})
  list(FILTER sources EXCLUDE REGEX "/freestanding\\.cpp$")
  add_library(kernels_sanitized MODULE ${sources})
  target_compile_options(kernels_sanitized PRIVATE ${PACKLANE_KERNEL_FLAGS} ${flags_${PACKLANE_SANITIZED_SET}})
  # Inlined and unrolled, the instrumented kernels would take minutes to compile.
  target_compile_definitions(kernels_sanitized PRIVATE always_inline=unused)
  packlane_sanitize(kernels_sanitized -O0)
  set_target_properties(kernels_sanitized PROPERTIES PREFIX "" UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/cpp)
endif()
