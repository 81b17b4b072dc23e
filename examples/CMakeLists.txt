# Programs that use an installed Packlane:
#   cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/examples
cmake_minimum_required(VERSION 3.25)
project(packlane_examples LANGUAGES CXX)

find_package(packlane REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE packlane::packlane)
endforeach()
