# Notes the variables that the project has put in front of cache entries, as `set(FAST OFF)` does to
# -DFAST=ON. CMake's cache does not show those. checks/claims/options.py reads the note.
# CMake includes this after each project(), as CMAKE_PROJECT_INCLUDE.

cmake_policy(PUSH)
cmake_policy(SET CMP0054 NEW) # a quoted text in if() is never taken for a variable

# Sets `result` to the targets that are compiled, in a folder and below it.
function(pipelines_compiled_targets result folder)
  set(compiled "")
  get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type "${target}" TYPE)
    if(type MATCHES "^(EXECUTABLE|(STATIC|SHARED|MODULE|OBJECT)_LIBRARY)$")
      list(APPEND compiled "${target}")
    endif()
  endforeach()
  get_directory_property(subfolders DIRECTORY "${folder}" SUBDIRECTORIES)
  foreach(subfolder IN LISTS subfolders)
    pipelines_compiled_targets(below "${subfolder}")
    list(APPEND compiled ${below})
  endforeach()
  set("${result}" "${compiled}" PARENT_SCOPE)
endfunction()

# CMake copies a variable such as CMAKE_C_STANDARD into each target as it is made, and a project may
# change it in between. Sets `result` to the cache's value if any target has that, else to what they
# have instead, and to nothing if no target took the variable.
function(pipelines_value_in_targets result name targets)
  get_property(given CACHE "${name}" PROPERTY VALUE)
  string(REGEX REPLACE "^CMAKE_" "" property "${name}")
  set(found "")
  foreach(target IN LISTS targets)
    get_property(value TARGET "${target}" PROPERTY "${property}")
    if(name STREQUAL "BUILD_SHARED_LIBS")
      get_target_property(type "${target}" TYPE)
      if((given AND type STREQUAL "SHARED_LIBRARY") OR (NOT given AND type STREQUAL "STATIC_LIBRARY"))
        set(value "${given}")
      endif()
    endif()
    if(NOT "${value}" STREQUAL "" AND NOT "${found}" STREQUAL "${given}")
      set(found "${value}")
    endif()
  endforeach()
  set("${result}" "${found}" PARENT_SCOPE)
endfunction()

function(pipelines_note_hidden_cache_entries)
  # A name is listed twice if it is both a variable and a cache entry. No other may be read here, as
  # CMake would then no longer warn that it is unused.
  get_directory_property(names VARIABLES)
  list(SORT names)
  set(lines "")
  set(previous "")
  foreach(name IN LISTS names)
    string(COMPARE EQUAL "${name}" "${previous}" is_twice)
    if(is_twice)
      get_directory_property(value DEFINITION "${name}")
      string(APPEND lines "${name}=${value}\n")
    endif()
    set(previous "${name}")
  endforeach()

  # Of two lines with one name, the later counts.
  pipelines_compiled_targets(targets "${CMAKE_SOURCE_DIR}")
  get_directory_property(names CACHE_VARIABLES)
  list(FILTER names INCLUDE REGEX "^(CMAKE_.*|BUILD_SHARED_LIBS)$")
  foreach(name IN LISTS names)
    get_property(help CACHE "${name}" PROPERTY HELPSTRING)
    if(help MATCHES "specified on the command line" OR name STREQUAL "BUILD_SHARED_LIBS")
      pipelines_value_in_targets(value "${name}" "${targets}")
      if(NOT "${value}" STREQUAL "")
        string(APPEND lines "${name}=${value}\n")
      endif()
    endif()
  endforeach()
  file(WRITE "${CMAKE_BINARY_DIR}/CMakeFiles/hidden-cache-entries.txt" "${lines}")
endfunction()
cmake_policy(POP)

if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR AND NOT CMAKE_VERSION VERSION_LESS 3.19)
  cmake_language(DEFER CALL pipelines_note_hidden_cache_entries) # at the end of the top file
endif()
