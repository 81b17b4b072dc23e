# Writes OUTPUT, a C++ file that holds the bytes of OBJECTS.
set(entries "")
foreach(object IN LISTS OBJECTS)
  cmake_path(GET object STEM name)
  cmake_path(GET object PARENT_PATH folder)
  cmake_path(GET folder FILENAME instruction_set)
  file(READ ${object} hex HEX)
  file(SIZE ${object} size)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
  string(APPEND entries "      {\"${instruction_set}\", \"${name}\", {\"${escaped}\", ${size}}},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"kernels/abi/objects.h\"

std::vector<packlane::kernels::Object> packlane::kernels::embedded_objects() {
  return {
${entries}  };
}
")
