# Notes the variables that the project has put in front of cache entries, as `set(FAST OFF)` does to
# -DFAST=ON. CMake's cache does not show those. checks/claims/options.py reads the note.
# CMake includes this after each project(), as CMAKE_PROJECT_INCLUDE.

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
  file(WRITE "${CMAKE_BINARY_DIR}/CMakeFiles/hidden-cache-entries.txt" "${lines}")
endfunction()

if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR AND NOT CMAKE_VERSION VERSION_LESS 3.19)
  cmake_language(DEFER CALL pipelines_note_hidden_cache_entries) # at the end of the top file
endif()
