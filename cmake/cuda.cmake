# Compiles the CUDA kernels to PTX, if there is an nvcc. Nothing links against CUDA.
#
# Sets PACKLANE_CUDA_SOURCES and PACKLANE_CUDA_OBJECTS.

# Those whose unpack step needs no table.
set(PACKLANE_CUDA_FORMATS q8_0 q4_0 q4_1 q5_0 q5_1 q2_k q3_k q4_k q5_k q6_k)
# As in src/kernels/abi/cuda.h.
set(cuda_architecture sm_80)
set(cuda_folder ${PACKLANE_GENERATED}/${cuda_architecture})

set(PACKLANE_CUDA_SOURCES ${PROJECT_SOURCE_DIR}/src/kernels/cuda/round.cu)
foreach(format IN LISTS PACKLANE_CUDA_FORMATS)
  configure_file(src/kernels/cuda/format_entries.cu.in ${cuda_folder}/${format}.cu @ONLY)
  list(APPEND PACKLANE_CUDA_SOURCES ${cuda_folder}/${format}.cu)
endforeach()

# An nvcc that is too old, or that refuses this C++ compiler, must not fail the whole build.
set(nvcc_flags -std=c++20 -arch=${cuda_architecture} -ptx -DPACKLANE_CUDA -I${PROJECT_SOURCE_DIR}/src)
function(check_nvcc result nvcc)
  execute_process(
    COMMAND ${nvcc} ${nvcc_flags} ${PROJECT_SOURCE_DIR}/src/kernels/cuda/round.cu -o ${cuda_folder}/check.ptx
    RESULT_VARIABLE status ERROR_VARIABLE errors)
  if(NOT status EQUAL 0)
    message(WARNING "${nvcc} cannot build the CUDA kernels:\n${errors}")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

option(PACKLANE_CUDA "Build the CUDA kernels if there is an nvcc" ON)
if(PACKLANE_CUDA AND NOT CMAKE_CROSSCOMPILING)
  find_program(PACKLANE_NVCC nvcc PATHS /usr/local/cuda/bin VALIDATOR check_nvcc)
endif()

set(PACKLANE_CUDA_OBJECTS "")
if(PACKLANE_CUDA AND PACKLANE_NVCC)
  foreach(source IN LISTS PACKLANE_CUDA_SOURCES)
    cmake_path(GET source STEM name)
    set(object ${cuda_folder}/${name}.ptx)
    add_custom_command(
      OUTPUT ${object}
      COMMAND ${PACKLANE_NVCC} ${nvcc_flags} -MD -MF ${object}.d ${source} -o ${object}
      DEPENDS ${source}
      DEPFILE ${object}.d
      COMMENT "Building CUDA kernels: ${name}"
      VERBATIM)
    list(APPEND PACKLANE_CUDA_OBJECTS ${object})
  endforeach()
endif()
