# Builds an empty program that finds an installed CMake package, and links all of its libraries.
declare package
declare folder # where the package's Config.cmake is

set -e
cd "$(mktemp -d)"
echo 'int main(void) { return 0; }' >empty.cpp
cat >CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.16)
project(consumer C CXX)
find_package(${NAME} CONFIG REQUIRED PATHS "${PLACE}" NO_DEFAULT_PATH)
get_property(targets DIRECTORY PROPERTY IMPORTED_TARGETS)
add_executable(empty empty.cpp)
foreach(target IN LISTS targets)
  get_target_property(type ${target} TYPE)
  if(NOT type MATCHES "EXECUTABLE|MODULE")
    target_link_libraries(empty PRIVATE ${target})
  endif()
endforeach()
END
cmake -B b -DNAME="$package" -DPLACE="$folder"
cmake --build b
