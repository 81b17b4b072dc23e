# Compiles the named folders of src/ into `target`.
function(packlane_add_layers target)
  foreach(layer IN LISTS ARGN)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${layer}/*.cpp)
    target_sources(${target} PRIVATE ${sources})
    # Compiling a layer as one unit parses the standard headers once.
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${layer})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_compile_features(${target} PUBLIC cxx_std_20)
  # A fused multiply-add would round the reference decoders differently from one CPU to the next.
  target_compile_options(${target} PRIVATE ${PACKLANE_WARNINGS} -ffp-contract=off -ftree-vectorize)
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
    PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(${target} SYSTEM PRIVATE ${PACKLANE_JSON_INCLUDE})
endfunction()
